"""One request to an OpenAI-compatible server."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from machine_core.errors import describe
from machine_core.providers.catalog import PROVIDERS, without_keys
from machine_core.providers.model import OnDelta, ProviderFault
from machine_core.providers.refusals import refusal
from machine_core.providers.routing import Route
from machine_core.providers.streaming import Assembly, event_data, tell_whole
from machine_core.providers.tinker.sampling import Sampler
from machine_core.providers.wire import Completion, decode_completion, decode_json

if TYPE_CHECKING:
    import httpx2
    import openai

CONNECT_SECONDS = 15
_PATH = "/chat/completions"
_building_ssl_context = threading.Lock()


class ChatClient:
    """A client per thread costs a quarter less CPU than a shared one, whose pool is searched under a lock."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._by_thread: dict[tuple[int, str, str], openai.OpenAI] = {}
        self._sampler = Sampler(timeout)
        self._without_chat: set[str] = set()

    def connect(self, route: Route, url: str) -> "openai.OpenAI":
        """Kept apart from `send`, so that importing and setting up are not timed as the model's."""
        import httpx2
        import openai

        if remedy := route.missing_key():
            raise ProviderFault("blocked", remedy)
        slot = (threading.get_ident(), route.provider, url)
        if slot not in self._by_thread:
            with _building_ssl_context:
                verify = _ssl_context()
            self._by_thread[slot] = openai.OpenAI(
                base_url=url,
                api_key=PROVIDERS[route.provider].key or "none",
                max_retries=0,  # a retry behind the ledger's back would be a call without a reservation
                timeout=httpx2.Timeout(self._timeout, connect=CONNECT_SECONDS),
                http_client=httpx2.Client(verify=verify, trust_env=not url.startswith("http://127.0.0.1:")),
            )
        return self._by_thread[slot]

    def send(
        self, connection: "openai.OpenAI", route: Route, request: bytes, on_delta: OnDelta | None = None
    ) -> Completion:
        import httpx2
        import openai

        if route.provider == "tinker" and route.url in self._without_chat:
            return self._sample(route, request, on_delta)
        try:
            if on_delta:
                events = connection.post(
                    _PATH, cast_to=object, content=request, stream=True, stream_cls=openai.Stream[object]
                )
                with closing(events.response):
                    return _read_stream(route, events.response, on_delta)
            response = connection.post(_PATH, cast_to=httpx2.Response, content=request)
        except openai.APIStatusError as error:
            response = error.response
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            cause = without_keys(describe(error.__cause__ or error))
            unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError | httpx2.LocalProtocolError
            if isinstance(error.__cause__, unsent):
                raise ProviderFault("unreachable", f"Cannot reach {connection.base_url} ({cause}).") from None
            raise ProviderFault("transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True) from None
        if response.status_code == 404 and PROVIDERS[route.provider].own_service:
            return self._sample(route, request, on_delta)
        return _read(route, response)

    def _sample(self, route: Route, request: bytes, on_delta: OnDelta | None) -> Completion:
        """A Tinker-compatible server may have no chat route."""
        completion = self._sampler.send(route, request)
        self._without_chat.add(route.url)
        if on_delta:
            tell_whole(completion.message, on_delta)
        return completion

    def close(self) -> None:
        self._sampler.close()
        while self._by_thread:
            self._by_thread.popitem()[1].close()


@cache
def _ssl_context() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _read(route: Route, response: "httpx2.Response") -> Completion:
    body: Any
    try:
        body = decode_json(response.content)
    except (ValueError, RecursionError):
        body = response.text
    if not response.is_success or (isinstance(body, dict) and body.get("error")):
        raise refusal(route, response.status_code, body, response.headers)
    if isinstance(body, str) and body.lstrip().startswith("<"):
        raise ProviderFault("transient", f"{route.url} answered with a web page, not a completion; check --base-url.")
    with _reading(route):
        return _whole(route, decode_completion(body))


def _read_stream(route: Route, response: "httpx2.Response", on_delta: OnDelta) -> Completion:
    import httpx2

    if "text/event-stream" not in response.headers.get("content-type", ""):
        response.read()
        completion = _read(route, response)
        tell_whole(completion.message, on_delta)
        return completion
    reply = Assembly()
    with suppress(httpx2.RequestError):  # a reply that reached its finish reason is whole, however the line then fares
        for data in event_data(response.iter_bytes()):
            if data == b"[DONE]":
                break
            with _reading(route):
                if (chunk := decode_json(data)).get("error"):
                    fault = refusal(route, response.status_code, chunk, response.headers)
                    fault.may_be_billed |= reply.has_begun
                    raise fault
                deltas = reply.add(chunk)
            for delta in deltas:
                on_delta(delta)
    if not reply.finish_reason:
        raise ProviderFault("transient", f"{route.provider} broke off its reply", may_be_billed=True)
    with _reading(route):
        return _whole(route, decode_completion(reply.body()))


@contextmanager
def _reading(route: Route) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ProviderFault("transient", f"{route.provider} sent an unreadable reply", may_be_billed=True) from None


def _whole(route: Route, completion: Completion) -> Completion:
    if completion.message.finish_reason == "error":
        raise ProviderFault("transient", f"{route.provider} failed partway through its reply", may_be_billed=True)
    return completion
