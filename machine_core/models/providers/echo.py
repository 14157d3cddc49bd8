"""Echo is a model that needs nothing, for trying out the plumbing."""

import json

from machine_core.models.prices import FREE, Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.routing import Route
from machine_core.records.messages import AssistantMessage
from machine_core.records.usage import Usage

_VERDICT = json.dumps({"reason": "The echo harness gives every run this score.", "score": 0.5})


class Echo(Provider):
    summary = "repeats the input, to try things out; free, no key"
    is_placeholder = True

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> bytes:
        return b""

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        prompt = request.prompt
        last_said = next((message.text for message in reversed(prompt.messages) if message.role == "user"), "")
        text = _VERDICT if prompt.purpose == "judge" else last_said
        return Completion(AssistantMessage(text=text, finish_reason="stop"), Usage())

    def price(self, model: str, url: str | None) -> Price:
        return FREE
