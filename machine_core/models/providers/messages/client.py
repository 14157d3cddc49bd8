"""Messages through the `anthropic` SDK."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from machine_core.models.prompt import Prompt
from machine_core.models.providers.messages import wire
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.routing import Route


class MessagesFormat(SdkFormat):
    package, client_class, path = "anthropic", "Anthropic", "/v1/messages"
    decode, assembler = staticmethod(wire.decode_completion), wire.MessageAssembler

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        from anthropic import transform_schema

        prompt.refuse("seed", api="Messages")
        if prompt.output_schema:  # constraints that the service refuses move into descriptions
            with suppress(ValueError, AssertionError):
                prompt = prompt.model_copy(update={"output_schema": transform_schema(prompt.output_schema)})
        return wire.request_body(route.model, prompt, effort=route.effort, stream=stream)

    def sdk_url(self, url: str) -> str:
        return url.rstrip("/").removesuffix("/v1")  # which `path` adds

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from anthropic import omit

        return {**headers, "Authorization": omit, "X-Api-Key": client.api_key}
