"""Hosted models' prices come from `genai-prices`: from the list in its package, or from a newer one."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from machine_core.models.price_lists import PriceList
from machine_core.models.prices import Price, PriceChange, Rates
from machine_core.records.savings import Tier

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice

NewerList: TypeAlias = Callable[[], "DataSnapshot | None"]

_TIER_CONTEXTS: dict[Tier, dict[str, str]] = {"flex": {"service_tier": "flex"}, "batch": {"processing": "batch"}}

# The package's own switch holds for a whole process, in which other workspaces and users' agents may be at work.
_newer_list: ContextVar[NewerList] = ContextVar("newer_list", default=lambda: None)


@contextmanager
def preferring(newer: NewerList) -> Iterator[None]:
    """Look in this list first. It is asked for only when a price is needed."""
    token = _newer_list.set(newer)
    try:
        yield
    finally:
        _newer_list.reset(token)


def parse_list(text: str) -> "DataSnapshot":
    """It raises LookupError, TypeError, AttributeError or ValueError if the text is no such list."""
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import _providers_from_raw  # Its public reader takes only an address.
    from genai_prices.units import UnitRegistry

    listed = json.loads(text)
    providers, units = (listed, None) if isinstance(listed, list) else (listed["providers"], listed["units"])
    if not providers:
        raise ValueError("it holds no prices")
    return DataSnapshot(_providers_from_raw(providers, units and UnitRegistry(units)), from_auto_update=True)


@cache
def published_list() -> PriceList:
    """Its name holds the package's version, so that a list from before an upgrade cannot hide the package's own."""
    from importlib.metadata import version

    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    name = f"genai-prices {version('genai-prices')}"
    return PriceList(name, "hosted models' prices", DEFAULT_UPDATE_URL, "GENAI_PRICES_URL", _to_keep)


def _to_keep(downloaded: str) -> str:
    parse_list(downloaded)
    return downloaded


def published_price(model: str, provider: str | None = None, url: str | None = None) -> Price | None:
    """Ask `genai-prices`, which knows a provider by its name or by its address."""
    if not (found := _find(model, None if url else provider, url)) or not (price := _price_of(found, {})):
        return None
    listed = {tier: _price_of(found, context) for tier, context in _TIER_CONTEXTS.items()}
    return price.model_copy(update={"tiers": {tier: one for tier, one in listed.items() if one and one != price}})


def _price_of(found: "ModelInfo", context: dict[str, str]) -> Price | None:
    def read(prices: "ModelPrice", since: date | None = None) -> Price | None:
        moment = max(datetime.now(UTC), datetime.combine(since or date.min, time.min, UTC))
        return _from_genai_prices(vars(replace(found, prices=prices).get_prices(moment, context)), usual)

    usual = {"output_mtok": Decimal(0)} if "embed" in found.id else {}  # Such a model writes no tokens.
    if not isinstance(found.prices, list):
        return read(found.prices)
    changes: list[PriceChange] = []
    for listed in found.prices:
        when = vars(listed.constraint) if listed.constraint else {}
        if not (price := read(listed.prices, when.get("start_date"))):
            return None
        hours = (_in_utc(when["start_time"]), _in_utc(when["end_time"])) if "start_time" in when else None
        change = PriceChange(price=price, since=when.get("start_date"), hours=hours)
        is_for_good = not hours and change.applies(datetime.now(UTC))
        changes = [change] if is_for_good else [*changes, change]
    return changes[0].price.model_copy(update={"changes": changes[1:]})


def _find(model: str, provider: str | None, url: str | None) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    for snapshot in filter(None, (_newer_list.get()(), get_snapshot())):
        with suppress(LookupError):
            return snapshot.find_provider_model(model, None, provider, url)[1]
    return None


def _in_utc(moment: time) -> time:
    return datetime.combine(date.today(), moment, moment.tzinfo or UTC).astimezone(UTC).time()


_GENAI_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def _from_genai_prices(listed: dict[str, Any], usual: dict[str, Any]) -> Price | None:
    known = usual | {name: rate for name, rate in listed.items() if rate is not None}
    rates = {ours: known[theirs] for ours, theirs in _GENAI_FIELDS.items() if theirs in known}
    if not {"input", "output"} <= rates.keys():
        return None

    def rates_for(prompt: int) -> dict[str, Any]:
        return {name: _tier_rate(rate, prompt) for name, rate in rates.items()}

    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    return Price(**rates_for(0), above={start: Rates(**rates_for(start + 1)) for start in starts})


def _tier_rate(rate: Any, prompt: int) -> Any:
    if isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if prompt > tier.start), rate.base)
