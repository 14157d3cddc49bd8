"""Tinker answers a prompt by its chat route, or through its SDK for rollouts and where a server has no such route."""

import threading
from typing import TYPE_CHECKING

from machine_core.models.prices import Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX, own_service
from machine_core.models.providers.tinker.price_list import TINKER_PRICES
from machine_core.models.providers.tinker.session import Grace, TinkerSession
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.route import Route
from machine_core.models.written import AskedApi
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import SampledTokens, images_in
from machine_core.records.usage import Usage

if TYPE_CHECKING:
    from tinker import SamplingClient

_MOST_CLIENTS = 32  # every step of reinforcement learning brings new weights


class Sampler:
    """All threads share it. It has a session for each model, and a client for each of its latest weights."""

    def __init__(self) -> None:
        self._connecting = threading.RLock()
        self._sessions: dict[str, TinkerSession] = {}
        self._refused: list[TinkerSession] = []
        self._clients: dict[tuple[TinkerSession, str], SamplingClient] = {}

    def send(self, request: ProviderRequest) -> Completion:
        route, asked = request.route, request.prompt
        if unusable := _unusable(route, asked):
            raise ProviderFault("blocked", f"Sampling through Tinker's SDK takes no {unusable}. Leave it out.")
        session, client = self._connect(route, request.timeout)
        import tinker

        try:
            renderer = renderer_for(client.get_base_model())
            prompt = renderer.prompt(Example(asked.messages, asked.tools))
        except MachineError as error:
            raise ProviderFault("blocked", str(error)) from None
        # The logprobs that come back ignore these settings, so they are a rollout's own only without them.
        shaping = {} if route.weights else asked.settings("temperature", "top_p", "seed")
        settings = tinker.SamplingParams(max_tokens=asked.max_output_tokens, stop=renderer.stop_tokens, **shaping)
        # Once its job is halted, a sample still has the time that any other call in flight has.
        grace = Grace(lambda: request.wait(0), request.timeout)
        try:
            response = session.wait(lambda: client.sample(tinker.ModelInput.from_ints(prompt), 1, settings), grace)
        except ProviderFault as fault:
            if fault.kind == "blocked":
                self._give_up(route, session)
            raise
        sampled, cached = response.sequences[0], min(response.prompt_cache_hit_tokens, len(prompt))
        reply = renderer.reply(prompt, sampled.tokens)
        is_cut_off = sampled.stop_reason == "length"
        reply = reply.model_copy(update={"finish_reason": "length" if is_cut_off else reply.finish_reason or "stop"})
        if route.weights:
            reply = SampledTokens(prompt=prompt, sampled=sampled.tokens, logprobs=sampled.logprobs or []).put_on(reply)
        usage = Usage(input=len(prompt) - cached, cache_read=cached or None, output=len(sampled.tokens))
        return Completion(reply, usage)

    def _connect(self, route: Route, timeout: float) -> "tuple[TinkerSession, SamplingClient]":
        weights = route.weights or route.model
        with self._connecting:
            if route.model not in self._sessions:
                self._sessions[route.model] = TinkerSession(route, timeout)
            session = self._sessions[route.model]
            client = self._clients.pop((session, weights), None) or self._open(route, session, weights)
            self._clients[session, weights] = client
            if len(self._clients) > _MOST_CLIENTS:
                del self._clients[next(iter(self._clients))]
            return session, client

    def _open(self, route: Route, session: TinkerSession, weights: str) -> "SamplingClient":
        from tinker.lib.retry_handler import RetryConfig

        path, base = (weights, None) if weights.startswith(CHECKPOINT_PREFIX) else (None, weights)
        # A second sample would have no reservation, and the SDK would call a pending one stuck after two hours.
        once = RetryConfig(enable_retry_logic=False, enable_stuck_detection=False)
        try:
            return session.wait(lambda: session.service.create_sampling_client(path, base, once))
        except ProviderFault as fault:
            self._give_up(route, session)
            # No other request would fare better, and nothing was sampled that could be billed.
            raise ProviderFault("blocked" if fault.kind == "rejected" else fault.kind, str(fault)) from None

    def _give_up(self, route: Route, session: TinkerSession) -> None:
        """A session remembers a refusal, so the next call gets a new one. Others' calls may still be in this one."""
        with self._connecting:
            if self._sessions.get(route.model) is session:
                self._refused.append(self._sessions.pop(route.model))

    def close(self) -> None:
        for session in [*self._refused, *self._sessions.values()]:
            session.close(finished=session not in self._refused)
        self._sessions, self._refused, self._clients = {}, [], {}


def _unusable(route: Route, asked: Prompt) -> str:
    given = {
        "--effort": route.effort,
        **dict.fromkeys(asked.written.lost if asked.written else (), True),
        "stop": asked.stop,
        "extra_body": asked.extra_body,
        "output_schema": asked.output_schema and not asked.schema_is_optional,
        "image": any(images_in(message.content) for message in asked.messages),
    }
    return " or ".join(name for name, value in given.items() if value)


class Tinker(ChatProvider):
    summary = "Tinker; set TINKER_API_KEY"
    url = "https://tinker.thinkingmachines.dev/services/tinker-prod/oai/api/v1"
    url_variable = "TINKER_OPENAI_BASE_URL"
    key_variable = "TINKER_API_KEY"
    trains = True
    default_judge = "thinkingmachines/Inkling-Small", "medium"

    def __init__(self) -> None:
        super().__init__()
        self._sampler = Sampler()
        self._without_chat: set[str] = set()

    @property
    def own_url(self) -> str:
        url, service = super().own_url, own_service()
        return f"{service}/oai/api/v1" if service and url == self.url else url

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return api == "chat" and not route.weights and route.url not in self._without_chat

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        if request.route.weights:
            return self._sampler.send(request)
        if request.route.url not in self._without_chat:
            try:
                return super().send(request, on_delta)
            except ProviderFault as fault:
                if fault.code != "unknown_model" or not own_service():
                    raise
        completion = self._sampler.send(request)
        self._without_chat.add(request.route.url)
        return completion

    def price(self, model: str, url: str | None) -> Price | None:
        return TINKER_PRICES.get(model)

    def close(self) -> None:
        self._sampler.close()
        super().close()
