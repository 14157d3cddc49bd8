"""This sends one request to an OpenAI-compatible server, and encodes only what is new since the run's last."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from machine_core.models.bodies import Blocks, Body
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.providers.chat.wire import (
    MESSAGE_FIELDS,
    decode_completion,
    decode_embeddings,
    encode_json,
    request_body,
)
from machine_core.models.providers.replies import StreamAssembler, event_data, read_stream, read_whole
from machine_core.models.route import Route
from machine_core.models.written import Api, AskedApi, WrittenRequest
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage, Message

if TYPE_CHECKING:
    from machine_core.models.providers.connections import Connections

# One piece that grew at every step would be copied each time, and leave holes that double a long run's memory.
BLOCK_BYTES = 262_144

_FORMAT_NAMES = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
_NO_CONTENT: dict[str, Any] = {"messages": [], "tools": [], "output_schema": None, "wants_json": False}
_LEFT_TO_THE_AGENT = ("messages", "input", "store", "include", "thinking")
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "machine"}
_ASKS_FOR_NEWER_CAP = re.compile(r"use \W?max_completion_tokens", re.IGNORECASE)
_REFUSES_A_FIELD = re.compile(r"messages.*(unsupported|not (permit|support)|forbidden)|not permitted.*messages")
_BLAMES_THE_SCHEMA = re.compile(r"response_format|json.schema|structured.output|(text|output)\S*.format", re.IGNORECASE)


@dataclass(frozen=True)
class EncodedRequest:
    """This body starts with its history, which is a list of items."""

    messages: Sequence[Message] = ()
    body: Body = b""
    last_item: dict[str, Any] | None = None  # the next request may put it otherwise, as without a mark for the cache
    before_last_item: tuple[bytes, ...] = ()

    def leads_to(self, messages: Sequence[Message]) -> bool:
        """A reply must come next, and stand alone, since the formats group the messages on either side of one."""
        known = len(self.messages)
        reply = messages[known] if known < len(messages) else None
        if not isinstance(reply, AssistantMessage) or not (reply.tool_calls or reply.text.strip()):
            return False
        return bool(self.last_item and self.last_item.get("role") != "assistant") and messages[:known] == self.messages

    def extended(self, messages: Sequence[Message], body: dict[str, Any], history_field: str) -> "EncodedRequest":
        """The history in `body` starts at this one's last item."""
        if not body[history_field]:
            return EncodedRequest(body=encode_json(body))
        *items, last = body[history_field]
        *full, filling = self.before_last_item or [b'{"%b": [' % history_field.encode()]
        between = encode_json(items)[1:-1] + b", " if items else b""
        start = (*full, filling + between) if len(filling) < BLOCK_BYTES else (*full, filling, between)
        rest = encode_json({name: value for name, value in body.items() if name != history_field})
        whole = Blocks((*start, b"".join([encode_json(last), b"], ", rest[1:]])))
        # Joining saves a write to the socket, but holds the history a second time.
        return EncodedRequest(messages, whole if len(whole) > BLOCK_BYTES // 8 else bytes(whole), last, start)


class ChatProvider(Provider):
    """This calls any server that speaks Chat Completions. A subclass need only give `url` and `key_variable`."""

    has_structured_output = False  # whether a judge asks for it

    def __init__(self) -> None:
        self._want_newer_cap: set[tuple[str, str]] = set()  # each an address and a model
        self._take_no_schema: set[tuple[str, str]] = set()
        # For each address and model, this says of each field of its own replies whether it takes that back.
        self._takes_back: dict[tuple[str, str], dict[str, bool]] = defaultdict(dict)

    def api_for(self, route: Route) -> Api:
        return "chat"

    def format_name(self, route: Route) -> str:
        return _FORMAT_NAMES[self.api_for(route)]

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return api in ("chat", "embeddings")

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> Body:
        if prompt.written:
            return self._as_written(route, prompt, prompt.written)
        leaves_out_schema = prompt.schema_is_optional and (
            not self.takes_schema(route) or (route.url, route.model) in self._take_no_schema
        )
        schema = None if leaves_out_schema else prompt.output_schema
        earlier: EncodedRequest = prompt.memo.pop(EncodedRequest, EncodedRequest())
        earlier = earlier if earlier.leads_to(prompt.messages) else EncodedRequest()
        prompt = prompt.model_copy(update={"output_schema": schema, "encoded_messages": len(earlier.messages)})
        body, field = _merged(self.body(route, prompt, stream=stream), prompt.extra_body), self.history_field(route)
        if earlier.last_item:
            body[field] = [self.resent(route, earlier.last_item), *body[field]]

        def encoded(body: dict[str, Any]) -> Body:
            request = prompt.memo[EncodedRequest] = earlier.extended(list(prompt.messages), body, field)
            return request.body

        plain = encoded(body)
        return encoded(_merged(body, fields)) if (fields := self.price_fields(route, prompt, plain)) else plain

    def _as_written(self, route: Route, prompt: Prompt, written: WrittenRequest) -> Body:
        """Only the model, what bounds the bill, and the settings that the machine or the job gives are changed."""
        if written.api == "embeddings":
            return encode_json(written.body | {"model": route.model})
        settings = prompt.model_copy(update=_NO_CONTENT)
        usual = self.body(route, settings, stream=written.is_streamed)
        ours = _merged({name: one for name, one in usual.items() if name not in _LEFT_TO_THE_AGENT}, prompt.extra_body)
        theirs = self.in_own_words(written.without_billing)
        # One `stop` may be written with or without a list around it.
        changed = (name for name in ours if ours[name] not in (theirs.get(name), [theirs.get(name)]))
        plain = encode_json(body := _merged(theirs, {name: ours[name] for name in changed}))
        return encode_json(_merged(body, fields)) if (fields := self.price_fields(route, prompt, plain)) else plain

    def in_own_words(self, body: dict[str, Any]) -> dict[str, Any]:
        """Rename the fields that this service calls otherwise."""
        return body

    def history_field(self, route: Route) -> str:
        return "messages"

    def resent(self, route: Route, item: dict[str, Any]) -> dict[str, Any]:
        """Write the last item of a request's history as the next request has it."""
        return item

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        """Its history holds only the prompt's `new_messages`."""
        body = request_body(route.model, prompt, stream=stream, cap_name=self.cap_name(route))
        takes_back = self._takes_back[route.url, route.model]
        for reply in (message for message in body["messages"] if message["role"] == "assistant"):
            for name in reply.keys() - MESSAGE_FIELDS:
                if not takes_back.setdefault(name, True):
                    del reply[name]
        return body | self.effort_fields(route.effort) if route.effort else body

    def learn(self, route: Route, fault: ProviderFault) -> None:
        if _ASKS_FOR_NEWER_CAP.search(str(fault)):
            self._want_newer_cap.add((route.url, route.model))
        elif _BLAMES_THE_SCHEMA.search(str(fault)):
            self._take_no_schema.add((route.url, route.model))
        elif _REFUSES_A_FIELD.search(str(fault)):
            takes_back = self._takes_back[route.url, route.model]
            takes_back |= {word: False for word in re.findall(r"\w+", str(fault)) if word in takes_back}

    def takes_schema(self, route: Route) -> bool:
        return self.has_structured_output

    def cap_name(self, route: Route) -> str:
        return "max_completion_tokens" if (route.url, route.model) in self._want_newer_cap else "max_tokens"

    def price_fields(self, route: Route, prompt: Prompt, body: Body) -> dict[str, Any]:
        """Give the fields that hold the service to the price that is reserved."""
        return {}

    def effort_fields(self, effort: str) -> dict[str, Any]:
        return {"reasoning_effort": effort}

    def key_for(self, route: Route) -> str:
        if (key := route.key if route.entry else self.key) and not (key.isascii() and key.isprintable()):
            variable = route.key_variable if route.entry else self.key_variable
            raise ProviderFault("blocked", f"{variable} holds a character that no key has. Paste it again.", code="key")
        return key or "none"

    def headers(self, route: Route) -> dict[str, str]:
        return (
            _HEADERS | (route.entry.headers if route.entry else {}) | {"Authorization": f"Bearer {self.key_for(route)}"}
        )

    def headers_of(self, request: ProviderRequest) -> dict[str, str]:
        written = request.prompt.written
        return (written.headers if written else {}) | self.headers(request.route)

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route, written = request.route, request.prompt.written
        is_embedding = written and written.api == "embeddings"
        path, decode = ("embeddings", decode_embeddings) if is_embedding else ("chat/completions", decode_completion)
        url = f"{route.url.rstrip('/')}/{path}?{urlencode(route.query)}".removesuffix("?")
        with self.connections.posted(request, url, self.headers_of(request)) as (response, chunks):
            if on_delta and response.status == 200 and "text/event-stream" in response.headers.get("content-type", ""):
                return read_stream(
                    request, response.headers, event_data(chunks), StreamAssembler(), on_delta, self.connections.Broken
                )
            content = b"".join(chunks)
        return read_whole(route, response.status, response.headers, content, decode)

    def shutdown_date(self, route: Route) -> str | None:
        if not route.url:  # Its server is started for a call.
            return None
        listed = self.connections.looked_up(route, f"{route.url.rstrip('/')}/models", self.headers(route))
        models = listed["data"] if isinstance(listed.get("data"), list) else []
        model = next((one for one in models if isinstance(one, dict) and one.get("id") == route.model), {})
        return day_in(model, "shutdown_date") or day_in(model, "expiration_date")  # The second is OpenRouter's.

    @cached_property
    def connections(self) -> "Connections":
        from machine_core.models.providers.connections import Connections  # Most commands call no model.

        return Connections()

    def close(self) -> None:
        if "connections" in vars(self):
            self.connections.close()


def day_in(facts: dict[str, Any], name: str) -> str | None:
    day = re.match(r"\d{4}-\d\d-\d\d", str(facts.get(name)))
    return day[0] if day else None


def _merged(body: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    shared = (name for name in more if isinstance(more[name], dict) and isinstance(body.get(name), dict))
    return body | more | {name: _merged(body[name], more[name]) for name in shared}
