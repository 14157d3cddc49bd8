"""At the flex tier a call waits until the provider has room for it, or is turned away at no cost."""

import re
from collections.abc import Set
from typing import Any

from machine_core.models.prompt import Prompt
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.savings import Tier

# The provider ends a wait long before this, and the connection's keep-alive finds a peer that has died.
LONGEST_WAIT = 24 * 3600.0

_NO_ROOM = re.compile(r"(resources?|flex).unavailable|sufficient resources", re.IGNORECASE)
_RATE_LIMIT = re.compile(r"rate.limit", re.IGNORECASE)
_NAMES_THE_TIER = re.compile(r"service.tier|\bflex\b", re.IGNORECASE)


class TurnedAway(ProviderFault):
    """This says nothing of the default tier, so it is neither a rate limit nor a sign of an outage."""

    def __init__(self, message: str) -> None:
        super().__init__("transient", message)


def seconds_for_a_call(tier: Tier | None, usual: float) -> float:
    return max(usual, LONGEST_WAIT) if tier == "flex" else usual


def refusal_of_flex(route: Route, status: int, said: str, codes: Set[str], message: str) -> ProviderFault | None:
    """A true rate limit holds at the default tier too, so it is waited out at the cheaper one."""
    words = " ".join([said, *codes])
    if status == 408 or (status == 429 and not _RATE_LIMIT.search(words)) or _NO_ROOM.search(words):
        return TurnedAway(f"The flex tier turned the call away. {message}")
    if status in (400, 422) and _NAMES_THE_TIER.search(words):
        remedy = "Start a new job without --tier flex, or with another model."
        return ProviderFault("blocked", f"{route.name} has no flex tier. {remedy} {message}", code="refused_setting")
    return None


def at_default_tier(route: Route, prompt: Prompt) -> tuple[Route, Prompt]:
    """The tier is named even to a proxy, since the account behind it may have a dearer one as its own."""
    named = prompt.extra_body | {"service_tier": "default"}
    return route.model_copy(update={"tier": None}), prompt.model_copy(update={"extra_body": named})


def billed_tier(route: Route, reply: dict[str, Any] | None) -> Tier | None:
    """A server may serve the call at its default tier, or may know nothing of tiers."""
    return "flex" if route.tier == "flex" and reply and reply.get("service_tier") == "flex" else None
