"""The service keeps the published price lists, and reads them again when it is asked to."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.models.price_lists import PriceList
from machine_core.models.prices import Price
from machine_core.models.providers.tinker.price_list import KEPT, TINKER_LIST, TINKER_PRICES, is_relevant
from machine_core.models.published_prices import parse_list, published_list
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_workers.store.database.connection import Database, Transaction
from machine_workers.store.improve import checkpoints
from machine_workers.store.ledger import price_lists

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

_DAY = 24 * 3600


def tinker_list(database: Database, *, needed: bool) -> dict[str, Price]:
    """It is read at need, once a day. Until that first succeeds, the few prices of this release stand in."""
    with database.read() as tx:
        listed, read_at = _listed_by_tinker(tx), price_lists.read_at(tx, TINKER_LIST.name) or 0
    if needed and time.time() - read_at > _DAY and is_relevant():
        with suppress(MachineError):
            listed = KEPT.validate_json(_update(database, TINKER_LIST))
    return TINKER_PRICES | listed


def newer_list(database: Database) -> "DataSnapshot | None":
    """Give hosted models' prices as `prices --update` last read them."""
    with database.read() as tx:
        read_at = price_lists.read_at(tx, name := published_list().name)
    return None if read_at is None else _parsed(database, name, read_at)


@lru_cache(maxsize=1)
def _parsed(database: Database, name: str, read_at: float) -> "DataSnapshot":
    """The list is a megabyte long, and each of a chat's calls needs a price."""
    with database.read() as tx:
        return parse_list(price_lists.body(tx, name) or "")


def _listed_by_tinker(tx: Transaction) -> dict[str, Price]:
    return KEPT.validate_json(price_lists.body(tx, TINKER_LIST.name) or "{}")


def _update(database: Database, listed: PriceList) -> str:
    body = listed.download()
    with database.write() as tx:
        price_lists.replace(tx, listed.name, body)
    return body


class KnownPrices(Record):
    """These are in dollars per million tokens."""

    configured: dict[str, Price] = Field(description="In the server's machine.toml. They come before any list's.")
    tinker: dict[str, Price]
    listed: list[str] = Field(description="Which of Tinker's are from its list. The others came with this release.")
    read_at: float | None = Field(description="When that list was read.")
    hosted_read_at: float | None = Field(None, description="When the list of other hosted models was read.")
    checkpoints: dict[str, str] = Field(description="The base model as which each is priced.")
    unread: list[str] = Field([], description="Why a list could not be read again just now.")


class Prices(Resource):
    @endpoint("GET", "/prices", "viewer")
    def get(self) -> KnownPrices:
        """Give the server's own prices, and Tinker's as last read."""
        with self.backend.database.read() as tx:
            listed = _listed_by_tinker(tx)
            return KnownPrices(
                configured=self.backend.defaults.prices,
                tinker=TINKER_PRICES | listed,
                listed=list(listed),
                read_at=price_lists.read_at(tx, TINKER_LIST.name),
                hosted_read_at=price_lists.read_at(tx, published_list().name),
                checkpoints=checkpoints.bases(tx),
            )

    @endpoint("POST", "/prices/update", "member")
    def update(self) -> KnownPrices:
        """Read every price list again. It fails if none can be read. Jobs already submitted keep their prices."""
        lists, unread = (TINKER_LIST, published_list()), []
        for listed in lists:
            try:
                _update(self.backend.database, listed)
            except MachineError as error:
                unread.append(str(error))
        if len(unread) == len(lists):
            raise MachineError("\n".join(unread))
        return self.get().model_copy(update={"unread": unread})
