"""This says what tokens cost."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from operator import not_
from typing import Annotated, NamedTuple, Self

from pydantic import ConfigDict, Field

from machine_core.records.base import Record
from machine_core.records.money import Nanos, from_dollars
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

PerMillion = Annotated[Decimal, Field(ge=0, le=10**7)]

LONG_CACHE_WRITE = 2  # A token that is cached for an hour costs this many times the input rate.
REGIONAL = Decimal("1.1")  # Anthropic, OpenAI and Google all charge this much for inference in one region.


class Premiums(NamedTuple):
    """These are the ways in which a call may cost more than its model's listed rates."""

    long_cache_writes: int = 0
    is_regional: bool = False

    def dollars(self, millionths: Decimal) -> Nanos:
        return from_dollars(millionths * (REGIONAL if self.is_regional else 1) / 1_000_000)


NO_PREMIUMS = Premiums()


class Rates(Record):
    """These are dollars per million tokens. Cached tokens cost the input rate unless they have their own."""

    model_config = ConfigDict(extra="forbid")

    input: PerMillion
    output: PerMillion
    cached_input: PerMillion | None = None
    cache_write: PerMillion | None = None

    def token_cost(self, usage: Usage, premiums: Premiums) -> Nanos:
        read = self.input if self.cached_input is None else self.cached_input
        write = self.input if self.cache_write is None else self.cache_write
        long = min(premiums.long_cache_writes, usage.cache_write or 0)
        return premiums.dollars(
            usage.input * self.input
            + (usage.cache_read or 0) * read
            + ((usage.cache_write or 0) - long) * write
            + long * LONG_CACHE_WRITE * self.input
            + usage.output * self.output
        )

    def max_cost(self, prompt: int, output: int, premiums: Premiums) -> Nanos:
        usual = self.input * (LONG_CACHE_WRITE if premiums.long_cache_writes else 1)
        rate = max(usual, self.cached_input or 0, self.cache_write or 0)
        return premiums.dollars(prompt * rate + output * self.output)

    def halved(self) -> Self:
        rates = {name: getattr(self, name) for name in Rates.model_fields}
        return self.model_copy(update={name: rate / 2 for name, rate in rates.items() if rate})


class Price(Rates):
    train: PerMillion | None = None
    per_call: PerMillion = Field(Decimal(0), exclude_if=not_, description="In dollars.")
    above: dict[int, Rates] = Field(default_factory=dict, description="Rates for prompts of more tokens than the key.")
    changes: list["PriceChange"] = Field(
        default_factory=list, exclude_if=not_, description="The last that applies is the price."
    )
    tiers: dict[Tier, "Price"] = Field(default_factory=dict, exclude_if=not_, description="Where a list gives them.")

    def at(self, tier: Tier | None) -> "Price":
        """OpenAI and Anthropic both publish half as the rule for their cheaper tiers."""
        return (self.tiers.get(tier) or self.halved()) if tier else self

    def halved(self) -> Self:
        above = {start: rates.halved() for start, rates in self.above.items()}
        changes = [change.model_copy(update={"price": change.price.halved()}) for change in self.changes]
        return super().halved().model_copy(update={"above": above, "changes": changes, "tiers": {}})

    @property
    def is_free(self) -> bool:
        return not (self.input or self.output or self.train or self.worst_case(10**9, 1))

    def training_cost(self, tokens: int) -> Nanos | None:
        """Return None where training has no known price."""
        return None if self.train is None else from_dollars(tokens * self.train / 1_000_000)

    def cost(self, usage: Usage, at: datetime | None = None, premiums: Premiums = NO_PREMIUMS) -> Nanos:
        """Charge at the price of that moment, which by default is now."""
        for change in reversed(self.changes):
            if change.applies(at or datetime.now(UTC)):
                return change.price.cost(usage, at, premiums)
        passed = [start for start in self.above if usage.prompt > start]
        return from_dollars(self.per_call) + (self.above[max(passed)] if passed else self).token_cost(usage, premiums)

    def worst_case(self, request_bytes: int, max_output_tokens: int, premiums: Premiums = NO_PREMIUMS) -> Nanos:
        """No token is shorter than a byte, so no call can cost more than this."""
        costs = (rates.max_cost(request_bytes, max_output_tokens, premiums) for rates in self.reachable(request_bytes))
        return from_dollars(self.per_call) + max(costs)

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
