"""One client calls every hosted service, in any of the three wire formats. A few services add rules of their own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from machine_core.models.bodies import Body, most_prompt_tokens
from machine_core.models.prices import FREE, Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest, Send
from machine_core.models.providers import ollama
from machine_core.models.providers.chat.client import ChatProvider, day_in
from machine_core.models.providers.chat.wire import decode_completion
from machine_core.models.providers.messages import MessagesFormat, without_cache_mark
from machine_core.models.providers.responses import ResponsesFormat
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.published_prices import published_price
from machine_core.models.route import Route
from machine_core.models.services import SERVICES, ModelService, is_at_openai, without_version
from machine_core.models.variables import exported, variable
from machine_core.models.written import Api, AskedApi
from machine_core.records.errors import install_extra
from machine_core.records.faults import ProviderFault
from machine_core.records.savings import Tier

if TYPE_CHECKING:
    from machine_core.models.batch_service import BatchService

_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_OPENAI_REGION = re.compile(r"https://(mtls-)?[a-z]{2}\.", re.IGNORECASE)
# OpenAI charges its regional premium only for the models that it has released since 5 March 2026.
_OLDER_AT_OPENAI = re.compile(r"(ft:)?(gpt-[34]|gpt-5(\.[1-3])?(-|$)|o\d|text-embedding-)")
_THIS_COMPUTER = ("127.0.0.1", "localhost", "::1")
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
        self.summary = service.title + (f"; set {self.key_variable}" if self.needs_key else "")
        self._formats: dict[AskedApi, SdkFormat] = {"responses": ResponsesFormat(), "messages": MessagesFormat()}
        self._ollama = ollama.OllamaServers(lambda: self.connections)

    def api_for(self, route: Route) -> Api:
        return route.entry.api if route.entry else self._service.api

    def speaks(self, route: Route, api: AskedApi) -> bool:
        if api == "embeddings":
            return self.api_for(route) != "messages"
        return api == self.api_for(route) or (api in self._service.other_apis and not route.entry)

    def _sdk_for(self, route: Route, prompt: Prompt) -> SdkFormat | None:
        return self._formats.get(self._api_of(route, prompt))

    def _api_of(self, route: Route, prompt: Prompt) -> AskedApi:
        return prompt.written.api if prompt.written else self.api_for(route)

    def _client(self, sdk: SdkFormat, route: Route) -> Any:
        return sdk.client(route.url, self.credentials(route))

    def credentials(self, route: Route) -> dict[str, Any]:
        """Give what an SDK's client is opened with."""
        return {"api_key": self.key_for(route)}

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, self._service.listed_as) if self._service.listed_as else None

    def tiers(self, route: Route) -> tuple[Tier, ...]:
        """An unknown address may be a proxy of the service. If it is not, asking for a tier there costs nothing."""
        host = urlsplit(route.url).hostname
        others = {urlsplit(one.url).hostname for one in SERVICES.values() if one is not self._service}
        is_another = host in others and host not in _THIS_COMPUTER
        is_own_format = self.api_for(route) in (self._service.api, *self._service.other_apis)
        return self._service.tiers if is_own_format and not is_another else ()

    def batch_service(self, route: Route) -> "BatchService | None":
        from machine_core.models.providers.batches.anthropic_batches import AnthropicBatches
        from machine_core.models.providers.batches.openai_batches import OpenAIBatches, OpenAIChatBatches

        if "batch" not in self.tiers(route):
            return None
        api = self.api_for(route)
        sdk = self._formats["messages" if api == "messages" else "responses"]
        service = AnthropicBatches if api == "messages" else OpenAIChatBatches if api == "chat" else OpenAIBatches
        decode = decode_completion if api == "chat" else sdk.decode
        return service(route, sdk, self._client(sdk, route), self.headers(route), decode)

    def effort_fields(self, effort: str) -> dict[str, Any]:
        return {"reasoning": {"effort": effort}} if self._service.nests_effort else super().effort_fields(effort)

    def history_field(self, route: Route) -> str:
        return "input" if self.api_for(route) == "responses" else "messages"

    def resent(self, route: Route, item: dict[str, Any]) -> dict[str, Any]:
        return without_cache_mark(item) if self.api_for(route) == "messages" else item

    def is_ollama(self, route: Route) -> bool:
        return route.url in self._ollama.found

    def concurrency_for(self, route: Route) -> int | None:
        """A job starts before any reply can show that a server is Ollama, so its usual port counts too."""
        is_likely = self.is_ollama(route) or urlsplit(route.url).netloc.endswith(f":{ollama.PORT}")
        return ollama.calls_at_once(route.model) if is_likely else super().concurrency_for(route)

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> Body:
        body, is_chat = super().encode(route, prompt, stream=stream), self._api_of(route, prompt) == "chat"
        return ollama.native_request(body) if is_chat and self.is_ollama(route) else body

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        if remedy := self.missing(route):
            raise ProviderFault("blocked", remedy)
        sdk = self._sdk_for(route, prompt)
        body = sdk.body(route, prompt, stream=stream) if sdk else super().body(route, prompt, stream=stream)
        is_to_cache = self._service.claude_cache and "anthropic/" in route.model and prompt.is_worth_caching
        return self.in_own_words({**body, **self._service.claude_cache} if is_to_cache else body)

    def in_own_words(self, body: dict[str, Any]) -> dict[str, Any]:
        return {theirs: value for name, value in body.items() if (theirs := self._service.renames.get(name, name))}

    @contextmanager
    def prepare(self, request: ProviderRequest) -> Iterator[Send]:
        """An SDK takes a second to load, which is not the model's time."""
        if sdk := self._sdk_for(request.route, request.prompt):
            self._client(sdk, request.route)
        yield partial(self.send, request)

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route = request.route
        if sdk := self._sdk_for(route, request.prompt):
            return sdk.send(self._client(sdk, route), request, self.headers_of(request), on_delta)
        if isinstance(request.body, ollama.NativeRequest):
            return self._ollama.send(request, self.headers_of(request), on_delta)
        completion = super().send(request, on_delta)
        self._ollama.distrust_if_its_own(route, completion)
        return completion

    def shutdown_date(self, route: Route) -> str | None:
        if self.api_for(route) != "messages":
            return super().shutdown_date(route)
        url = f"{without_version(route.url)}/v1/models/{quote(route.model, safe='')}"
        headers = {"X-Api-Key": self.key_for(route), "Anthropic-Version": "2023-06-01"}
        return day_in(self.connections.looked_up(route, url, headers), "retires_at")

    def missing(self, route: Route) -> str | None:
        if self.api_for(route) == "messages" and not find_spec("anthropic"):
            return f"{route.provider} needs Anthropic's SDK. {install_extra('anthropic')}"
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
        return is_at_openai(route.url) or not (route.entry or route.base_url or variable("OPENAI_BASE_URL"))

    def is_regional(self, route: Route) -> bool:
        return (
            is_at_openai(route.url)
            and bool(_OPENAI_REGION.match(route.url))
            and not _OLDER_AT_OPENAI.match(route.model)
        )

    def api_for(self, route: Route) -> Api:
        return super().api_for(route) if route.entry or self.is_own(route) else "chat"

    def takes_schema(self, route: Route) -> bool:
        return self.is_own(route)

    def cap_name(self, route: Route) -> str:
        """OpenAI's own reasoning models refuse the older name, and many other servers ignore the newer one."""
        return "max_completion_tokens" if self.is_own(route) else super().cap_name(route)

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Left unsaid, the tier is the project's setting, which may be dearer."""
        if route.tier == "flex":
            return {"service_tier": "flex"}
        return {"service_tier": "default"} if self.is_own(route) else {}

    def headers(self, route: Route) -> dict[str, str]:
        account = {} if (route.base_url or route.entry) and not self.is_own(route) else _OPENAI_ACCOUNT
        named = {header: exported(name) for header, name in account.items()}
        return super().headers(route) | {header: value for header, value in named.items() if value}

    def price(self, model: str, url: str | None) -> Price | None:
        return published_price(model, "openai", None if url and is_at_openai(url) else url)


class SelfHosted(Hosted):
    def __init__(self, service: ModelService) -> None:
        super().__init__(service)
        self.summary += f", free on this computer, or at {self.url_variable}"

    def price(self, model: str, url: str | None) -> Price | None:
        """A server elsewhere may be rented by the token."""
        return FREE if url and urlsplit(url).hostname in _THIS_COMPUTER else None


class Ollama(SelfHosted):
    def api_for(self, route: Route) -> Api:
        return "chat"  # In its other formats it would cut long prompts.

    def is_ollama(self, route: Route) -> bool:
        return True

    def format_name(self, route: Route) -> str:
        return "Ollama's own format"

    def price(self, model: str, url: str | None) -> Price | None:
        return None if ollama.is_in_the_cloud(model) else super().price(model, url)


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
