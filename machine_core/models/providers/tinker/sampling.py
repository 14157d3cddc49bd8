"""Answering a chat request through the SDK, for a Tinker-compatible server that has no chat route."""

import json
import threading
from typing import TYPE_CHECKING

from machine_core.models.provider import Completion
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.routing import Route
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_core.records.usage import Usage

if TYPE_CHECKING:
    from tinker import SamplingClient


class Sampler:
    """Shared by every thread, with a session for each model."""

    def __init__(self) -> None:
        self._connecting = threading.Lock()
        self._clients: dict[str, tuple[TinkerSession, SamplingClient]] = {}
        self._sessions: list[TinkerSession] = []

    def send(self, route: Route, request: bytes, timeout: float) -> Completion:
        if route.effort:
            raise ProviderFault("blocked", "This server has no chat route, so it takes no effort. Leave out --effort.")
        session, client = self._connect(route, timeout)
        import tinker

        try:
            renderer = renderer_for(client.get_base_model())
            prompt = renderer.prompt(Example.from_json(request))
        except MachineError as error:
            raise ProviderFault("blocked", str(error)) from None
        asked = json.loads(request)
        settings = tinker.SamplingParams(
            max_tokens=asked["max_tokens"], temperature=asked.get("temperature", 1.0), stop=renderer.stop_tokens
        )
        try:
            response = session.wait(lambda: client.sample(tinker.ModelInput.from_ints(prompt), 1, settings))
        except ProviderFault as fault:
            if fault.kind == "blocked":  # a session remembers a refusal, so the job resumes in a new one
                self._clients.pop(route.model, None)
            raise
        sampled, cached = response.sequences[0], min(response.prompt_cache_hit_tokens, len(prompt))
        reply = renderer.reply(sampled.tokens).model_copy(update={"finish_reason": sampled.stop_reason})
        usage = Usage(input=len(prompt) - cached, cache_read=cached or None, output=len(sampled.tokens))
        return Completion(reply, usage)

    def _connect(self, route: Route, timeout: float) -> "tuple[TinkerSession, SamplingClient]":
        with self._connecting:
            if connected := self._clients.get(route.model):
                return connected
            session = TinkerSession(route, timeout)
            from tinker.lib.retry_handler import RetryConfig

            path, base = (route.model, None) if route.model.startswith(CHECKPOINT_PREFIX) else (None, route.model)
            once = RetryConfig(enable_retry_logic=False)  # a second sample would have no reservation
            try:
                client = session.wait(lambda: session.service.create_sampling_client(path, base, once))
            except ProviderFault as fault:
                session.close(finished=False)
                # No other request would fare better, and nothing was sampled that could be billed.
                raise ProviderFault("blocked" if fault.kind == "rejected" else fault.kind, str(fault)) from None
            self._sessions.append(session)
            self._clients[route.model] = session, client
            return session, client

    def close(self) -> None:
        while self._sessions:
            self._sessions.pop().close()
