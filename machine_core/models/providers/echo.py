"""Echo is a model that needs nothing, for trying out the plumbing."""

import json
from hashlib import shake_128
from typing import Any

from machine_core.models.prices import FREE, Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.route import Route
from machine_core.models.written import AskedApi
from machine_core.records.messages import AssistantMessage
from machine_core.records.usage import Usage

_DIMENSIONS, _MOST_DIMENSIONS = 1536, 8192
_VERDICT = json.dumps({"reason": "The echo harness gives every run this score.", "score": 0.5})


class Echo(Provider):
    summary = "repeats the input, to try things out; free, no key"
    is_placeholder = True

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return api == "embeddings"

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> bytes:
        return b""

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        prompt = request.prompt
        if prompt.written:
            return Completion(AssistantMessage(finish_reason="stop"), Usage(), body=_embeddings(prompt.written.body))
        last_said = next((message.text for message in reversed(prompt.messages) if message.role == "user"), "")
        text = _VERDICT if prompt.purpose == "judge" else last_said
        return Completion(AssistantMessage(text=text, finish_reason="stop"), Usage())

    def price(self, model: str, url: str | None) -> Price:
        return FREE


def _embeddings(asked: dict[str, Any]) -> dict[str, Any]:
    """The same text always gets the same vector, which means nothing."""
    given, size = asked.get("input"), asked.get("dimensions")
    size = size if isinstance(size, int) and 0 < size <= _MOST_DIMENSIONS else _DIMENSIONS
    is_many = isinstance(given, list) and not all(isinstance(token, int) for token in given)
    texts = given if isinstance(given, list) and is_many else [given]
    vectors = ([byte / 255 - 0.5 for byte in shake_128(repr(text).encode()).digest(size)] for text in texts)
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return {"object": "list", "model": "echo", "data": data, "usage": {"prompt_tokens": 0, "total_tokens": 0}}
