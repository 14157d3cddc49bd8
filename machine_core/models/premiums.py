"""A long cache and inference in one region cost extra. A call reserves what it may pay, and pays what it shows."""

from typing import Any

from machine_core.models.prices import Premiums
from machine_core.models.prompt import Prompt
from machine_core.models.provider import Provider
from machine_core.models.routing import Route
from machine_core.models.written import asks_for_long_cache

_NO_REGION = (None, "", "global", "not_available")


def most_premiums(provider: Provider, route: Route, prompt: Prompt, prompt_tokens: int) -> Premiums:
    """An account at Anthropic may choose a region for every request, which only the reply then tells."""
    bodies = [prompt.extra_body, *([prompt.written.body] if prompt.written else [])]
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
