"""What tokens cost."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from machine_core.records.base import Record
from machine_core.records.money import Nanos, from_dollars
from machine_core.records.usage import Usage

PerMillion = Annotated[Decimal, Field(ge=0, le=10**7)]


class Rates(Record):
    """Dollars per million tokens. Cached tokens cost the input rate unless they have their own."""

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
    above: dict[int, Rates] = Field(default_factory=dict, description="Rates for prompts of more tokens than the key.")

    @property
    def is_free(self) -> bool:
        return self.worst_case(10**9, 1) == 0 and not self.train

    def training_cost(self, tokens: int) -> Nanos | None:
        """None where training has no known price."""
        return None if self.train is None else from_dollars(tokens * self.train / 1_000_000)

    def cost(self, usage: Usage) -> Nanos:
        passed = [start for start in self.above if usage.prompt > start]
        return self.above[max(passed)].cost(usage) if passed else super().cost(usage)

    def worst_case(self, request_bytes: int, max_output_tokens: int) -> Nanos:
        """No token is shorter than a byte, so no call can cost more than this."""
        reachable = [self, *(rates for start, rates in self.above.items() if request_bytes > start)]
        return max(rates.max_cost(request_bytes, max_output_tokens) for rates in reachable)


FREE = Price(input=Decimal(0), output=Decimal(0))


def published_price(model: str, provider: str | None = None, url: str | None = None) -> Price | None:
    """From `genai-prices`, which knows a provider by its name or by its address."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model, None, None if url else provider, url)
    except LookupError:
        return None
    return _from_genai_prices(vars(found.get_prices(datetime.now(UTC))))


_GENAI_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def _from_genai_prices(listed: dict[str, Any]) -> Price | None:
    rates = {ours: listed[theirs] for ours, theirs in _GENAI_FIELDS.items() if listed.get(theirs) is not None}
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
