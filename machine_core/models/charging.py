"""This works out what one request may cost, and then what it did cost, from its reply or from its fault."""

from dataclasses import dataclass
from typing import Any

from machine_core.models.prices import NO_PREMIUMS, Premiums
from machine_core.models.prompt import Prompt
from machine_core.models.provider import Completion, Provider
from machine_core.models.route import Route
from machine_core.models.written import asks_for_long_cache
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import ModelRequest
from machine_core.records.money import MAX_AMOUNT, Nanos
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

# Finish reasons by which a server says that it, and not the model, ended the reply.
_ABORTED = ("error", "abort", "aborted", "cancelled", "timeout", "insufficient_system_resource")
_NO_REGION = (None, "", "global", "not_available")


@dataclass(frozen=True)
class Charging:
    """Where the real cost is unknown, the worst case stands for it. `facts` are further fields of the record."""

    provider: Provider
    route: Route
    worst_case: Nanos | None
    most: Premiums = NO_PREMIUMS

    def of_reply(self, completion: Completion, tier: Tier | None, **facts: Any) -> ModelRequest:
        """It has an `error` if the reply is not the model's own."""
        cost = self._real_cost(completion.usage, completion.reported_cost, completion.body, tier)
        listed = tier and self._real_cost(completion.usage, None, completion.body, None)
        return ModelRequest(
            model=self.route.recorded_name,
            usage=completion.usage,
            cost=(self.worst_case or 0) if cost is None else cost,
            estimated=cost is None and bool(self.worst_case),
            unpriced=cost is None and self.worst_case is None,
            error=self._why_aborted(completion),
            asked_tier=self.route.tier,
            tier=tier,
            saved=max(0, (listed or 0) - (cost or 0)),
            **facts,
        )

    def of_fault(self, fault: ProviderFault, tier: Tier | None, **facts: Any) -> ModelRequest:
        known = self._real_cost(fault.usage, fault.reported_cost, None, tier)
        guess = (self.worst_case or 0) if known is None and fault.may_be_billed else 0
        return ModelRequest(
            model=self.route.recorded_name,
            usage=fault.usage,
            cost=known or guess,
            estimated=guess > 0,
            unpriced=bool(fault.usage) and known is None,
            error=str(fault),
            asked_tier=self.route.tier,
            tier=tier,
            **facts,
        )

    def _why_aborted(self, completion: Completion) -> str | None:
        reply = completion.message
        if reply.finish_reason in _ABORTED:
            return f"{self.route.provider} failed partway through its reply ({reply.finish_reason})"
        has_output = reply.text or reply.tool_calls or (completion.usage and completion.usage.output)
        return None if reply.finish_reason or has_output else f"{self.route.provider} sent a reply with nothing in it"

    def _real_cost(
        self, usage: Usage | None, reported: Nanos | None, body: dict[str, Any] | None, tier: Tier | None
    ) -> Nanos | None:
        if reported is not None and not self.route.is_free:
            return reported
        if not ((price := self.route.price_at(tier)) and usage):
            return None
        return min(price.cost(usage, premiums=shown_premiums(self.provider, self.route, self.most, body)), MAX_AMOUNT)


def most_premiums(provider: Provider, route: Route, prompt: Prompt, prompt_tokens: int) -> Premiums:
    """An account at Anthropic may choose a region for every request, which only the reply then tells."""
    bodies = [body for body in (prompt.extra_body, prompt.written and prompt.written.body) if body]
    may_be_regional = provider.speaks(route, "messages") or any(body.get("inference_geo") for body in bodies)
    long_cache_writes = prompt_tokens if any(map(asks_for_long_cache, bodies)) else 0
    return Premiums(long_cache_writes, may_be_regional or provider.is_regional(route))


def shown_premiums(provider: Provider, route: Route, most: Premiums, reply: dict[str, Any] | None) -> Premiums:
    """Where a reply does not say for how long it cached, it did so for as long as was asked."""
    usage = _object(_object(reply).get("usage"))
    written = _object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")
    long_cache_writes = written if isinstance(written, int) and written >= 0 else most.long_cache_writes
    return Premiums(long_cache_writes, usage.get("inference_geo") not in _NO_REGION or provider.is_regional(route))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
