"""This works out what one request cost, from its reply or from its fault."""

from dataclasses import dataclass
from typing import Any

from machine_core.models.premiums import shown_premiums
from machine_core.models.prices import NO_PREMIUMS, Premiums
from machine_core.models.provider import Completion, Provider
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import ModelRequest
from machine_core.records.money import MAX_AMOUNT, Nanos
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

# Finish reasons by which a server says that it, and not the model, ended the reply.
_ABORTED = ("error", "abort", "aborted", "cancelled", "timeout", "insufficient_system_resource")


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
