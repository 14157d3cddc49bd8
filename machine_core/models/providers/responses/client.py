"""Responses through the `openai` SDK."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.responses import wire
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.routing import Route


class ResponsesFormat(SdkFormat):
    package, client_class, path = "openai", "OpenAI", "/responses"
    decode, assembler = staticmethod(wire.decode_completion), wire.ResponseAssembler

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        prompt.refuse("seed", "stop", api="Responses")
        return wire.request_body(route.model, prompt, effort=route.effort, stream=stream)

    def send(
        self, client: Any, request: ProviderRequest, headers: Mapping[str, str], on_delta: OnDelta | None
    ) -> Completion:
        """llama.cpp calls a reply completed even when it was cut off at the cap."""
        completion = super().send(client, request, headers, on_delta)
        reply, usage = completion.message, completion.usage
        if reply.finish_reason == "stop" and usage and usage.output == request.prompt.max_output_tokens:
            return replace(completion, message=reply.model_copy(update={"finish_reason": "length"}))
        return completion

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from openai import omit

        return {"OpenAI-Organization": omit, "OpenAI-Project": omit, **headers}
