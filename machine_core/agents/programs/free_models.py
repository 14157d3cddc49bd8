"""Some free models on OpenRouter answer only agent programs. pi makes each such call, and is given that one key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from machine_core.agents.context import PROCESSES_AT_ONCE
from machine_core.models.prompt import OnDelta
from machine_core.models.provider import Completion, ProviderRequest, Send
from machine_core.models.providers.chat.wire import decode_completion
from machine_core.models.providers.hosted import OpenRouter
from machine_core.models.providers.replies import StreamAssembler
from machine_core.models.refusals import refusal
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.models.written import AskedApi
from machine_core.records.faults import ProviderFault
from machine_core.records.text import excerpt

_NETWORK = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS")


class OpenRouterByPi(OpenRouter):
    drives_agents = False
    is_model_prefix = False
    usual_concurrency = PROCESSES_AT_ONCE

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return False

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """pi has started by the time that a call's clock does."""
        # Every process loads every provider to learn its key, and few need a gateway.
        from machine_core.agents.gateway.server import Gateway
        from machine_core.agents.programs.process import inherited, started
        from machine_core.agents.programs.shipped import pi

        route, variables = request.route, {"OPENROUTER_API_KEY": self.key or "none", **inherited(*_NETWORK)}
        launch = pi("pi_call.mjs", "openrouter/free", {"provider_url": route.url}, text=".", variables=variables)
        with started(launch, Gateway()) as process:
            ready = process.next_ask()

            def send(on_delta: OnDelta | None) -> Completion:
                body = json.loads(bytes(request.body))
                ready.answer(body | {"stream": True, "stream_options": {"include_usage": True}})
                return _read(route, process.next_ask(request.timeout).body)

            yield send

    def missing(self, route: Route) -> str | None:
        from machine_core.agents.programs.process import PI

        return (remedy := PI.missing()) and f"{route.model} is called by pi, but {remedy}"


def _read(route: Route, outcome: dict[str, Any]) -> Completion:
    if "status" not in outcome:
        cause = excerpt(without_keys(str(outcome.get("error"))), 300)
        raise ProviderFault("unreachable", f"pi cannot reach {route.url} ({cause}).")
    if outcome["status"] != 200:
        raise refusal(route, outcome["status"], outcome.get("error", ""), outcome["headers"])
    reply = StreamAssembler()
    try:
        for chunk in outcome["chunks"]:
            reply.add(chunk)
        if reply.finish_reason not in (None, "error"):
            return decode_completion(reply.body())
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ProviderFault("transient", f"{route.provider} sent an unreadable reply") from None
    raise refusal(route, 200, outcome.get("error") or "it broke off its reply", {})
