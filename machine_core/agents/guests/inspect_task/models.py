"""Whichever model a task asks for, Inspect's own provider writes the request, and the sample's gateway gets it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, unquote

from inspect_ai._util.registry import RegistryInfo, registry_unqualified_name
from inspect_ai.model import GenerateConfig, Model, _model

from ..host import described

_FREE_PROVIDERS = ("mockllm", "none")
_STOPPED = {"error": {"type": "invalid_request_error", "message": "The run was stopped."}}


@dataclass
class CallingSample:
    """All the code of one sample shares this."""

    gateway: str
    is_scoring: bool = False
    is_stopped: bool = False
    client_fault: str | None = None


caller: ContextVar[CallingSample | None] = ContextVar("caller", default=None)
_is_probing: ContextVar[bool] = ContextVar("is_probing", default=False)


class TaskModels:
    """`setup["models"]` gives, for each name that is mapped, what Inspect calls the model that it goes to."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._url, self._mapped = setup["url"], setup["models"]
        self._own, self._grader, default_judge = setup["names"]
        self._judge = self._grader if self._grader in self._mapped else default_judge
        self._find = _model.registry_find
        self.named: set[str] = set()
        _model.registry_find = self._find_provider
        for client in filter(find_spec, ("httpx", "httpx2")):
            self._redirect(import_module(client))
        self.own = self._model(self._own)
        self.judge = self._model(self._judge) if self._mapped[self._judge] != self._mapped[self._own] else self.own
        roles = (name for name in self._mapped if "/" not in name and name not in (self._own, default_judge))
        self.roles = {role: self._model(role) for role in roles}
        for role, model in self.roles.items():
            model._set_role(role)

    def is_known(self, name: str) -> bool:
        return name in self._mapped or name == str(self.own) or name.partition("/")[0] in _FREE_PROVIDERS

    def is_provider(self, name: str) -> bool:
        return bool(self._find(partial(_is_provider, name)))

    def _model(self, asked: str) -> Model:
        return Model(self._api(asked, asked, GenerateConfig()), GenerateConfig())

    def _find_provider(self, wanted: Callable[[RegistryInfo], bool]) -> list[Any]:
        """`get_model` looks each provider up here, a team's own too, and so none of them is ever given a key."""
        found: list[Any] = self._find(wanted)
        if not found or (provider := registry_unqualified_name(found[0])) in _FREE_PROVIDERS:
            return found

        def open_named(model_name: str, config: GenerateConfig, **its_own_address: Any) -> Any:
            self.named.add(name := f"{provider}/{model_name}")
            asked = self._own if name == str(self.own) and name not in self._mapped else name
            return self._api(asked, asked if asked in self._mapped else self._judge, config)

        return [open_named]

    def _api(self, asked: str, goes_to: str, config: GenerateConfig) -> Any:
        name, arguments = self._mapped[goes_to]
        provider, _, model = name.partition("/")
        address = f"{self._url}/as/{quote(quote(asked, safe=''))}" + ("" if provider == "anthropic" else "/v1")
        (opening, *_) = self._find(partial(_is_provider, provider))
        api = opening(model_name=model, base_url=address, api_key="none", config=config, **arguments)
        api.generate = partial(_watched, api.generate)
        if hasattr(api, "reasoning_summaries"):
            api.reasoning_summaries = partial(_probe, api.reasoning_summaries)
        return api

    def _redirect(self, http: Any) -> None:
        """This also serves an SDK that the task opens itself, since that finds our address in the environment."""
        send, send_async = http.Client.send, http.AsyncClient.send

        def sent(client: Any, request: Any, **options: Any) -> Any:
            return self._readdress(http, request) or send(client, request, **options)

        async def sent_async(client: Any, request: Any, **options: Any) -> Any:
            return self._readdress(http, request) or await send_async(client, request, **options)

        http.Client.send, http.AsyncClient.send = sent, sent_async

    def _readdress(self, http: Any, request: Any) -> Any:
        """Return a response if the request is not to be sent."""
        path, sample = (url := str(request.url)).removeprefix(self._url), caller.get()
        if path == url or not sample:
            return None
        if sample.is_stopped:
            return http.Response(400, json=_STOPPED, request=request)
        asked = ""
        if path.startswith("/as/"):
            _, _, asked, rest = path.split("/", 3)
            asked, path = unquote(unquote(asked)), f"/{rest}"
        if sample.is_scoring and asked == self._own:
            asked = self._judge
        elif sample.is_scoring and asked not in self._mapped and self._judge == self._grader and asked:
            asked = self._grader
        part = "probe" if _is_probing.get() else "scorer" if sample.is_scoring or asked == self._grader else "solver"
        request.url = http.URL(sample.gateway + path)
        request.headers.update({"x-machine-model": quote(asked), "x-machine-part": part})
        request.extensions["timeout"] = http.Timeout(None).as_dict()  # The call may wait its turn under the budget.
        return None


def _is_provider(name: str, info: RegistryInfo) -> bool:
    return bool(info.type == "modelapi" and registry_unqualified_name(info) == name)


async def _watched(generate: Callable[..., Awaitable[Any]], *arguments: Any, **named: Any) -> Any:
    """A task may swallow the failure to write a request or to read its reply, and give a score all the same."""
    try:
        return await generate(*arguments, **named)
    except Exception as error:
        # What the gateway refuses with a status is the model's own doing.
        if (sample := caller.get()) and not hasattr(error, "status_code"):
            sample.client_fault = described(error)
        raise


async def _probe(ask: Callable[[], Awaitable[bool]]) -> bool:
    """Inspect makes one small call to learn what an OpenAI account may ask for. That is no step of a run."""
    before = _is_probing.set(True)
    try:
        return await ask()
    finally:
        _is_probing.reset(before)
