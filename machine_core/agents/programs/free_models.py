"""Free models on OpenRouter that answer only agent programs. pi makes each such call, and is given that one key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from machine_core.agents.programs.bridge import Bridge
from machine_core.agents.programs.launches import pi
from machine_core.agents.programs.process import inherited, started
from machine_core.models.catalog import PROVIDERS, without_keys
from machine_core.models.metered import MeteredModel
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.providers.chat.streaming import StreamAssembler, tell_whole
from machine_core.models.providers.chat.wire import Completion, Send, decode_completion
from machine_core.models.refusals import refusal
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.text import excerpt

_NETWORK = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class SentByPi(MeteredModel):
    """Turns, retries and records are as for any model. pi has started by the time a call's clock does."""

    timeout: float

    @contextmanager
    def _sender(self, prompt: Prompt, request: bytes) -> Iterator[Send]:
        self.route.require_key()
        variables = {"OPENROUTER_API_KEY": PROVIDERS["openrouter"].key or "none", **inherited(*_NETWORK)}
        launch = pi("pi_call.mjs", "openrouter/free", {"provider_url": self.route.url}, text=".", variables=variables)
        with started(launch, Bridge()) as process:
            ready = process.next_ask()

            def send(on_delta: OnDelta | None) -> Completion:
                ready.answer(json.loads(request) | {"stream": True, "stream_options": {"include_usage": True}})
                completion = _read(self.route, process.next_ask(self.timeout).body)
                if on_delta:
                    tell_whole(completion.message, on_delta)
                return completion

            yield send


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
