"""A route says where the calls of one role go, with which key and at what price."""

from operator import not_

from pydantic import Field

from machine_core.models.prices import NO_PREMIUMS, Premiums, Price
from machine_core.models.provider import Provider
from machine_core.models.registry import PROVIDERS
from machine_core.models.services import ProviderEntry, model_name
from machine_core.models.variables import variable
from machine_core.records.base import Record
from machine_core.records.faults import ProviderFault
from machine_core.records.money import MAX_AMOUNT, Nanos
from machine_core.records.savings import Tier

UNCAPPED_REASONING_TOKENS = 16_000


class Route(Record):
    provider: str
    model: str
    base_url: str | None = None
    effort: str | None = None
    price: Price | None = None
    program: str | None = Field(None, description="The outside agent program that drives the run.")
    sent_by: str | None = Field(None, description="Another provider, which makes the calls in its place.")
    entry: ProviderEntry | None = Field(None, description="The provider, if machine.toml is what names it.")
    temperature: float | None = None
    tier: Tier | None = Field(None, exclude_if=not_, description="The cheaper tier that its calls ask for.")
    weights: str | None = Field(None, description="For a rollout: the model's weights to sample from, keeping tokens.")
    python: str | None = Field(None, exclude_if=not_, description="The interpreter that the job gives its agent.")
    mapped: dict[str, "Route"] = Field(
        default_factory=dict, exclude_if=not_, description="The agent's other models, by the name that it asks for."
    )

    @property
    def with_mapped(self) -> list["Route"]:
        return [self, *self.mapped.values()]

    @property
    def name(self) -> str:
        return model_name(self.provider, self.model)

    @property
    def recorded_name(self) -> str:
        """A run or a report names the weights that were sampled, though they are charged as the model."""
        return model_name(self.provider, self.weights or self.model)

    @property
    def hashed_name(self) -> str:
        """Stored hashes were made from this spelling, so it cannot change."""
        return f"{self.provider}/{self.model}"

    @property
    def harness(self) -> str:
        """Only records use this, for their field of the same name."""
        return self.program or self.provider

    @property
    def sender(self) -> Provider:
        return PROVIDERS[self.sent_by or self.provider]

    @property
    def url(self) -> str:
        return self.base_url or (self.entry.base_url if self.entry else PROVIDERS[self.provider].own_url)

    @property
    def key_variable(self) -> str | None:
        return self.entry.key_env if self.entry else PROVIDERS[self.provider].key_variable

    @property
    def key(self) -> str | None:
        return variable(self.key_variable)

    @property
    def query(self) -> dict[str, str]:
        return self.entry.query if self.entry else {}

    @property
    def is_free(self) -> bool:
        return self.price is not None and self.price.is_free

    def price_at(self, tier: Tier | None) -> Price | None:
        """With no tier, it is the listed price."""
        return self.price and self.price.at(tier)

    def why_not_at(self, tier: Tier) -> str | None:
        """Say why its calls cannot be made at this tier, if they cannot."""
        if tier not in self.sender.tiers(self):
            return f"{self.url if self.base_url else self.provider} has no {tier} tier"
        # Only some models have flex. A price that says nothing of tiers leaves it to the provider to refuse.
        if tier == "flex" and self.price and self.price.tiers and tier not in self.price.tiers:
            return "the price list has no flex rate for that model"
        return None

    def worst_case(self, request_bytes: int, max_output_tokens: int, premiums: Premiums = NO_PREMIUMS) -> Nanos | None:
        """Give None if the model has no price. A call that asks for flex may yet be charged the listed one."""
        price = self.price_at("batch" if self.tier == "batch" else None)
        most_output = max_output_tokens + self.uncapped_tokens
        return min(price.worst_case(request_bytes, most_output, premiums), MAX_AMOUNT) if price else None

    @property
    def uncapped_tokens(self) -> int:
        """Allow for xAI's reasoning, which the output cap does not bound, whoever resells it."""
        address = self.entry.base_url if self.entry else self.base_url or ""
        is_xai = self.model.lower().rpartition("/")[2].startswith("grok-") or "//api.x.ai" in address
        return UNCAPPED_REASONING_TOKENS if is_xai else 0

    def missing_key(self) -> str | None:
        """Give the remedy if this route needs a key and there is none."""
        if self.entry:
            is_missing = self.key_variable and not self.key
            return f"{self.provider} needs a key. Set {self.key_variable}." if is_missing else None
        provider = PROVIDERS[self.provider]
        if provider.needs_key and provider.key_variable and not provider.key and self.url == provider.url:
            option = "--provider" if self.program else "--harness"
            otherwise = f", or choose another {option}" if provider.drives_agents else ""
            return f"{self.provider} needs a key. Set {provider.key_variable}{otherwise}."
        return None

    def require_key(self) -> None:
        if remedy := self.missing_key():
            where = "On a team, keys are read where the workers and the server run."
            raise ProviderFault("blocked", f"{remedy} {where}", code="key")
