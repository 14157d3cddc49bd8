"""The prices that the store and the server know."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.pricing import tinker_list, update_tinker_list
from machine_core.models.prices import Price
from machine_core.records.base import Record
from machine_workers.store.improve import checkpoints
from machine_workers.store.ledger import tinker_prices


class KnownPrices(Record):
    """In dollars per million tokens."""

    configured: dict[str, Price] = Field(description="In the server's machine.toml. They come before Tinker's.")
    tinker: dict[str, Price]
    listed: list[str] = Field(description="Which of Tinker's are from its list. The others came with this release.")
    read_at: float | None = Field(description="When that list was read.")
    checkpoints: dict[str, str] = Field(description="The base model as which each is priced.")


class Prices(Resource):
    @endpoint("GET", "/prices", "viewer")
    def get(self) -> KnownPrices:
        """The server's own prices, and Tinker's as last read."""
        tinker = tinker_list(self.backend.database, needed=False)
        with self.backend.database.read() as tx:
            return KnownPrices(
                configured=self.backend.defaults.prices,
                tinker=tinker,
                listed=list(tinker_prices.listed(tx)),
                read_at=tinker_prices.read_at(tx),
                checkpoints=checkpoints.bases(tx),
            )

    @endpoint("POST", "/prices/update", "member")
    def update(self) -> KnownPrices:
        """Read Tinker's list again. Jobs already submitted keep their prices."""
        update_tinker_list(self.backend.database)
        return self.get()
