"""One client calls every hosted service, in any of the three wire formats. A few services add rules of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from machine_core.models.bodies import Body, most_prompt_tokens
from machine_core.models.prices import FREE, Price, published_price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest, Send
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.providers.messages import MessagesFormat, without_cache_mark
from machine_core.models.providers.responses import ResponsesFormat
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.routing import Route
from machine_core.models.services import ModelService
from machine_core.models.variables import exported, variable
from machine_core.models.written import Api, AskedApi
from machine_core.records.faults import ProviderFault

_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_FREE_TO_PROGRAMS_ONLY = "thinkingmachines/inkling"


class Hosted(ChatProvider):
    takes_entry = True

    def __init__(self, service: ModelService) -> None:
        super().__init__()
        self._service = service
        self.url, self.needs_key = service.url, service.needs_key
        self.has_structured_output = service.has_structured_output
        if service.variables:
            self.key_variable = f"{service.variables}_API_KEY"
            self.url_variable = self.url_variable or f"{service.variables}_BASE_URL"
        where = f"; set {self.key_variable}" if self.needs_key else f", on this computer or at {self.url_variable}"
        self.summary = service.title + where
        self._formats: dict[AskedApi, SdkFormat] = {"responses": ResponsesFormat(), "messages": MessagesFormat()}

    def api_for(self, route: Route) -> Api:
        return route.entry.api if route.entry else self._service.api

    def speaks(self, route: Route, api: AskedApi) -> bool:
        if api == "embeddings":
            return self.api_for(route) != "messages"
        return api == self.api_for(route) or (api in self._service.other_apis and not route.entry)

    def _sdk_for(self, route: Route, prompt: Prompt) -> SdkFormat | None:
        return self._formats.get(prompt.written.api if prompt.written else self.api_for(route))

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, self._service.listed_as) if self._service.listed_as else None

    def effort_fields(self, effort: str) -> dict[str, Any]:
        return {"reasoning": {"effort": effort}} if self._service.nests_effort else super().effort_fields(effort)

    def history_field(self, route: Route) -> str:
        return "input" if self.api_for(route) == "responses" else "messages"

    def resent(self, route: Route, item: dict[str, Any]) -> dict[str, Any]:
        return without_cache_mark(item) if self.api_for(route) == "messages" else item

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        if remedy := self.missing(route):
            raise ProviderFault("blocked", remedy)
        sdk = self._sdk_for(route, prompt)
        body = sdk.body(route, prompt, stream=stream) if sdk else super().body(route, prompt, stream=stream)
        return self.in_own_words(body)

    def in_own_words(self, body: dict[str, Any]) -> dict[str, Any]:
        return {theirs: value for name, value in body.items() if (theirs := self._service.renames.get(name, name))}

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """An SDK takes a second to load, which is not the model's time."""
        if sdk := self._sdk_for(request.route, request.prompt):
            sdk.client(request.route.url, self.key_for(request.route))
        yield partial(self.send, request)

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route = request.route
        if sdk := self._sdk_for(route, request.prompt):
            return sdk.send(sdk.client(route.url, self.key_for(route)), request, self.headers_of(request), on_delta)
        return super().send(request, on_delta)

    def missing(self, route: Route) -> str | None:
        if self.api_for(route) == "messages" and not find_spec("anthropic"):
            return f"{route.provider} needs the extra `anthropic`: pip install '.[anthropic]'"
        return None

    def close(self) -> None:
        for sdk in self._formats.values():
            sdk.close()
        super().close()


class Named(Hosted):
    """This calls each [providers.NAME] of machine.toml. As a job's provider, it has every model name its own."""

    drives_agents = False

    def missing(self, route: Route) -> str | None:
        if not route.entry:
            return f"{route.model} names no provider. Write it as PROVIDER:MODEL, or give --harness."
        return super().missing(route)


class OpenAI(Hosted):
    takes_base_url = True

    def is_own(self, route: Route) -> bool:
        """Tell whether OpenAI itself is called, and not some compatible server."""
        return not (route.entry or route.base_url or variable("OPENAI_BASE_URL"))

    def api_for(self, route: Route) -> Api:
        return "responses" if self.is_own(route) else super().api_for(route)

    def takes_schema(self, route: Route) -> bool:
        return self.is_own(route)

    def cap_name(self, route: Route) -> str:
        """OpenAI's own reasoning models refuse the older name, and many other servers ignore the newer one."""
        return "max_completion_tokens" if route.url == self.url else super().cap_name(route)

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Left unsaid, the tier is the project's setting, which may be dearer."""
        is_openai = route.url == self.url or (urlsplit(route.url).hostname or "").endswith(".api.openai.com")
        return {"service_tier": "default"} if is_openai else {}

    def headers(self, route: Route) -> dict[str, str]:
        account = {} if route.base_url or route.entry else _OPENAI_ACCOUNT
        named = {header: exported(name) for header, name in account.items()}
        return super().headers(route) | {header: value for header, value in named.items() if value}

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, "openai", url)


class OpenRouter(Hosted):
    is_model_prefix = True

    def price(self, model: str, url: str | None) -> Price | None:
        return FREE if model.endswith(":free") else super().price(model, url)

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Without a limit it may fall back to a dearer host."""
        if not route.price or route.is_free:
            return {}
        rates = route.price.reachable(most_prompt_tokens(route.model, prompt, body))
        limit = {"prompt": max(one.input for one in rates), "completion": max(one.output for one in rates)}
        return {"provider": {"max_price": {name: float(rate) for name, rate in limit.items()}}}

    def sender_for(self, model: str, program: str | None) -> str | None:
        """Some free models answer only agent programs."""
        wants_pi = program == "pi" or model.lower().startswith(_FREE_TO_PROGRAMS_ONLY)
        return "openrouter-by-pi" if wants_pi and model.endswith(":free") else None


class Azure(Hosted):
    url_variable = "AZURE_OPENAI_ENDPOINT"

    @property
    def own_url(self) -> str:
        endpoint = super().own_url.rstrip("/")
        return endpoint and f"{endpoint.removesuffix('/v1').removesuffix('/openai')}/openai/v1"

    def missing(self, route: Route) -> str | None:
        return super().missing(route) if route.url else "azure needs its address. Set AZURE_OPENAI_ENDPOINT."
