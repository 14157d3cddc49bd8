"""This says what tokens cost."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from machine_core.records.base import Record
from machine_core.records.money import Nanos, from_dollars
from machine_core.records.usage import Usage

PerMillion = Annotated[Decimal, Field(ge=0, le=10**7)]


class Rates(Record):
    """These are dollars per million tokens. Cached tokens cost the input rate unless they have their own."""

    model_config = ConfigDict(extra="forbid")

    input: PerMillion
    output: PerMillion
    cached_input: PerMillion | None = None
    cache_write: PerMillion | None = None

    def cost(self, usage: Usage) -> Nanos:
        read = self.input if self.cached_input is None else self.cached_input
        write = self.input if self.cache_write is None else self.cache_write
        millionths = (
            usage.input * self.input
            + (usage.cache_read or 0) * read
            + (usage.cache_write or 0) * write
            + usage.output * self.output
        )
        return from_dollars(millionths / 1_000_000)

    def max_cost(self, prompt: int, output: int) -> Nanos:
        rate = max(self.input, self.cached_input or 0, self.cache_write or 0)
        return from_dollars((prompt * rate + output * self.output) / 1_000_000)


class Price(Rates):
    train: PerMillion | None = None
    per_call: PerMillion = Field(Decimal(0), exclude_if=lambda dollars: not dollars, description="In dollars.")
    above: dict[int, Rates] = Field(default_factory=dict, description="Rates for prompts of more tokens than the key.")
    changes: list["PriceChange"] = Field(
        default_factory=list, exclude_if=lambda changes: not changes, description="The last that applies is the price."
    )

    @property
    def is_free(self) -> bool:
        return not (self.input or self.output or self.train or self.worst_case(10**9, 1))

    def training_cost(self, tokens: int) -> Nanos | None:
        """Return None where training has no known price."""
        return None if self.train is None else from_dollars(tokens * self.train / 1_000_000)

    def cost(self, usage: Usage, at: datetime | None = None) -> Nanos:
        """Charge at the price of that moment, which by default is now."""
        for change in reversed(self.changes):
            if change.applies(at or datetime.now(UTC)):
                return change.price.cost(usage)
        passed = [start for start in self.above if usage.prompt > start]
        return from_dollars(self.per_call) + (self.above[max(passed)].cost(usage) if passed else super().cost(usage))

    def worst_case(self, request_bytes: int, max_output_tokens: int) -> Nanos:
        """No token is shorter than a byte, so no call can cost more than this."""
        tokens = max(rates.max_cost(request_bytes, max_output_tokens) for rates in self.reachable(request_bytes))
        return from_dollars(self.per_call) + tokens

    def reachable(self, prompt: int) -> list[Rates]:
        """Give all the rates that a prompt of up to so many tokens may meet, at any time."""
        tiers = (rates for start, rates in self.above.items() if prompt > start)
        return [self, *tiers, *(rates for change in self.changes for rates in change.price.reachable(prompt))]


class PriceChange(Record):
    """This is a price from some day on, or for some hours of each day. Times are UTC."""

    price: Price
    since: date | None = None
    hours: tuple[time, time] | None = None

    def applies(self, at: datetime) -> bool:
        if self.since and at.date() < self.since:
            return False
        if not self.hours:
            return True
        start, end = self.hours
        return start <= at.time() < end if start <= end else not end <= at.time() < start


FREE = Price(input=Decimal(0), output=Decimal(0))


def published_price(model: str, provider: str | None = None, url: str | None = None) -> Price | None:
    """Ask `genai-prices`, which knows a provider by its name or by its address."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model, None, None if url else provider, url)
    except LookupError:
        return None
    usual = {"output_mtok": Decimal(0)} if "embed" in found.id else {}  # Such a model writes no tokens.
    if not isinstance(found.prices, list):
        return _from_genai_prices(vars(found.prices), usual)
    changes: list[PriceChange] = []
    for listed in found.prices:
        if not (price := _from_genai_prices(vars(listed.prices), usual)):
            return None
        when = vars(listed.constraint) if listed.constraint else {}
        hours = (_in_utc(when["start_time"]), _in_utc(when["end_time"])) if "start_time" in when else None
        change = PriceChange(price=price, since=when.get("start_date"), hours=hours)
        is_for_good = not hours and change.applies(datetime.now(UTC))
        changes = [change] if is_for_good else [*changes, change]
    return changes[0].price.model_copy(update={"changes": changes[1:]})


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
