"""Providers whose wire format may be any of the three."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from machine_core.models.entries import Api
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest, Send
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.messages.client import MessagesFormat
from machine_core.models.providers.messages.wire import without_cache_mark
from machine_core.models.providers.responses.client import ResponsesFormat
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault


class AnyFormatProvider(ChatProvider):
    api: Api = "chat"
    takes_entry = True

    def __init__(self) -> None:
        super().__init__()
        self._formats: dict[Api, SdkFormat] = {"responses": ResponsesFormat(), "messages": MessagesFormat()}

    def api_for(self, route: Route) -> Api:
        return route.entry.api if route.entry else self.api

    def history_field(self, route: Route) -> str:
        return "input" if self.api_for(route) == "responses" else "messages"

    def resent(self, route: Route, item: dict[str, Any]) -> dict[str, Any]:
        return without_cache_mark(item) if self.api_for(route) == "messages" else item

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        if remedy := self.missing(route):
            raise ProviderFault("blocked", remedy)
        sdk = self._formats.get(self.api_for(route))
        return sdk.body(route, prompt, stream=stream) if sdk else super().body(route, prompt, stream=stream)

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """An SDK takes a second to load, which is not the model's time."""
        if sdk := self._formats.get(self.api_for(request.route)):
            sdk.client(request.route.url, self.key_for(request.route))
        yield partial(self.send, request)

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route = request.route
        if sdk := self._formats.get(self.api_for(route)):
            return sdk.send(sdk.client(route.url, self.key_for(route)), request, self.headers(route), on_delta)
        return super().send(request, on_delta)

    def missing(self, route: Route) -> str | None:
        if self.api_for(route) == "messages" and not find_spec("anthropic"):
            return f"{route.provider} needs the extra `anthropic`: pip install '.[anthropic]'"
        return None

    def close(self) -> None:
        for sdk in self._formats.values():
            sdk.close()
        super().close()


class Named(AnyFormatProvider):
    """Makes the calls of a [providers.NAME] in machine.toml. As a job's harness, it has every model name its own."""

    drives_agents = False

    def missing(self, route: Route) -> str | None:
        if not route.entry:
            return f"{route.model} names no provider. Write it as PROVIDER:MODEL, or give --harness."
        return super().missing(route)
