"""Ollama cuts a long prompt in silence, and only its own `/api/chat` can forbid that.

So a Chat Completions request is put into that format here, as Ollama itself would do, and its reply is put back.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from machine_core.models.bodies import Body
from machine_core.models.health import SMALLEST_USEFUL_CAP, ContextWindow, DoesNotFit
from machine_core.models.prompt import OnDelta
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.wire import decode_completion, decode_json, encode_json
from machine_core.models.providers.replies import StreamAssembler, lines_in, read_stream, read_whole
from machine_core.models.route import Route
from machine_core.models.services import without_version
from machine_core.models.variables import variable
from machine_core.records.base import new_id
from machine_core.records.faults import ProviderFault

if TYPE_CHECKING:
    from machine_core.models.providers.connections import Connections

PORT = 11434

_OLDEST_VERSION = (0, 12, 6)  # Earlier ones ignore `truncate`.
_OPTIONS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_SAME_FIELDS = ("model", "tools", "logprobs", "top_logprobs", "think", "keep_alive")
_USUAL_OPTIONS = {"temperature": 1.0, "top_p": 1.0}  # Ollama gives these to a Chat request that has none.
_NEEDS_ITS_OWN_API = "The server is Ollama, so its /api/chat must be within reach. Elsewhere it cuts long prompts."
_WIDEN = "To widen Ollama's window, start it with a larger OLLAMA_CONTEXT_LENGTH."


class NativeRequest(bytes):
    """This is a body for `/api/chat`."""


def is_in_the_cloud(model: str) -> bool:
    """Ollama passes such a model's calls on to its own paid service."""
    return model.lower().endswith((":cloud", "-cloud"))


def calls_at_once(model: str) -> int | None:
    """It takes one unless it is told otherwise. A run whose calls stood in its queue would run out of time there."""
    if is_in_the_cloud(model):
        return None
    told = variable("OLLAMA_NUM_PARALLEL") or ""
    return max(int(told), 1) if told.isdecimal() else 1


class OllamaServers:
    def __init__(self, connections: Callable[[], "Connections"]) -> None:
        self.found: set[str] = set()  # These addresses were called as any Chat server, and turned out to be Ollama.
        self._recent: set[str] = set()
        self._connections = connections  # They are opened at the first call.

    def distrust_if_its_own(self, route: Route, completion: Completion) -> None:
        """Reject a reply that Ollama gave as a Chat server. The request is then encoded anew, and tried again."""
        if (completion.body or {}).get("system_fingerprint") == "fp_ollama":
            self.found.add(route.url)
            fault = ProviderFault("rejected", "The server is Ollama, which may have cut the prompt.")
            fault.usage = completion.usage
            raise fault

    def send(self, request: ProviderRequest, headers: dict[str, str], on_delta: OnDelta | None) -> Completion:
        self._require_recent(request.route, headers)
        try:
            completion = self._chat(request, headers, on_delta)
        except DoesNotFit as fault:
            raise DoesNotFit(f"{fault}. {_WIDEN}", ContextWindow(), blames="prompt") from None
        except ProviderFault as fault:
            if fault.code == "unknown_model" and request.route.url in self.found:
                self.found.discard(request.route.url)  # Another server may have taken its place.
                raise ProviderFault("blocked", f"{_NEEDS_ITS_OWN_API} {fault}", code=fault.code) from None
            raise
        _require_room(completion, request.prompt.max_output_tokens)
        return completion

    def _require_recent(self, route: Route, headers: dict[str, str]) -> None:
        if route.url not in self._recent:
            version = str(self._connections().looked_up(route, _url(route, "version"), headers).get("version"))
            # A build from source calls itself 0.0.0.
            if (0, 0, 0) < tuple(map(int, re.findall(r"\d{1,9}", version)[:3])) < _OLDEST_VERSION:
                remedy = f"Upgrade it to {'.'.join(map(str, _OLDEST_VERSION))} or later."
                raise ProviderFault("blocked", f"This Ollama cannot be kept from cutting long prompts. {remedy}")
            self._recent.add(route.url)

    def _chat(self, request: ProviderRequest, headers: dict[str, str], on_delta: OnDelta | None) -> Completion:
        route, reply = request.route, _Reply()
        with self._connections().posted(request, _url(route, "chat"), headers) as (response, chunks):
            if on_delta and response.status == 200 and "ndjson" in response.headers.get("content-type", ""):
                events = reply.events(lines_in(chunks))
                return read_stream(request, {}, events, StreamAssembler(), on_delta, self._connections().Broken)
            content = b"".join(chunks)
        return replace(read_whole(route, response.status, response.headers, content, reply.decode), body=reply.whole)


def _url(route: Route, name: str) -> str:
    return f"{without_version(route.url)}/api/{name}"


def native_request(body: Body) -> NativeRequest:
    chat = {name: value for name, value in json.loads(bytes(body)).items() if value is not None}
    try:
        return NativeRequest(encode_json(_native(chat)))
    except (LookupError, TypeError, AttributeError) as error:
        remedy = "Check extra_body, or what the agent sends."
        raise ProviderFault("rejected", f"The request is not in a form that Ollama takes. {remedy}") from error


def _native(chat: dict[str, Any]) -> dict[str, Any]:
    options = _USUAL_OPTIONS | {name: chat[name] for name in _OPTIONS if name in chat} | chat.get("options", {})
    if stop := chat.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    native = {name: chat[name] for name in _SAME_FIELDS if name in chat} | {
        "messages": [*_native_messages(chat["messages"])],
        "options": options | {"num_predict": chat.get("max_tokens") or chat["max_completion_tokens"]},
        "stream": bool(chat.get("stream")),
        "truncate": False,
        "shift": False,  # Otherwise a long reply would push the prompt's start out of the window.
    }
    if effort := chat.get("reasoning", {}).get("effort") or chat.get("reasoning_effort"):
        native["think"] = effort != "none" and effort
    if (form := chat.get("response_format", {})).get("type") in ("json_object", "json_schema"):
        native["format"] = form.get("json_schema", {}).get("schema", "json")
    return native


def _native_messages(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    tool_names: dict[str, str] = {}
    for message in messages:
        content, calls = message.get("content") or "", message.get("tool_calls") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        tool_names |= {call.get("id"): call["function"]["name"] for call in calls}
        fields = {
            "images": [_image(part["image_url"]) for part in parts if "image_url" in part],
            "thinking": message.get("reasoning"),
            "tool_calls": [_native_call(call) for call in calls],
            "tool_call_id": message.get("tool_call_id"),
            "tool_name": tool_names.get(message.get("tool_call_id", "")),
        }
        text = "\n\n".join(part["text"] for part in parts if "text" in part)
        yield {"role": message["role"], "content": text} | {name: one for name, one in fields.items() if one}


def _native_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    try:
        arguments = json.loads(function.get("arguments") or "{}")
    except (TypeError, ValueError):
        arguments = function["arguments"]  # Ollama says what is wrong with them.
    return {"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}}


def _image(image: dict[str, Any] | str) -> str:
    url = image if isinstance(image, str) else str(image["url"])
    if not url.startswith("data:"):
        raise ProviderFault("rejected", "Ollama fetches no image from an address. Give the image as a file.")
    return url.partition(",")[2]


def _require_room(completion: Completion, cap: int) -> None:
    """Ollama takes a prompt that all but fills its window. The stub of a reply that fits says nothing of the model."""
    usage = completion.usage
    if usage and completion.message.finish_reason == "length" and usage.output < min(cap, SMALLEST_USEFUL_CAP):
        said = f"Ollama's window left room for a reply of only {usage.output} tokens. {_WIDEN}"
        fault = DoesNotFit(said, ContextWindow(), blames="prompt")
        fault.usage = usage
        raise fault


class _Reply:
    """This puts one reply into Chat Completions' words, whole or piece by piece."""

    def __init__(self) -> None:
        self.whole: dict[str, Any] = {}
        self._id, self._created, self._calls = f"chatcmpl-{new_id()}", int(time.time()), 0

    def decode(self, native: dict[str, Any]) -> Completion:
        self.whole = self._as_chat(native, "message") | {"object": "chat.completion"} | _usage(native)
        return decode_completion(self.whole)

    def events(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for line in filter(bytes.strip, lines):
            try:
                chunk = self._as_chat(native := decode_json(line), "delta") | {"object": "chat.completion.chunk"}
            except (LookupError, TypeError, AttributeError, ValueError):
                yield line  # The stream's reader tells an error from what cannot be read.
                continue
            yield encode_json(chunk)
            if native.get("done"):
                yield encode_json(chunk | {"choices": []} | _usage(native))

    def _as_chat(self, native: dict[str, Any], part: str) -> dict[str, Any]:
        said = native["message"]
        message = {"role": "assistant", "content": said.get("content") or ""}
        message |= {"reasoning": said["thinking"]} if said.get("thinking") else {}
        message |= {"tool_calls": [*map(self._call, said["tool_calls"])]} if said.get("tool_calls") else {}
        finish = native.get("done_reason")
        choice = {
            "index": 0,
            part: message,
            "finish_reason": "tool_calls" if finish == "stop" and self._calls else finish,
        }
        choice |= {"logprobs": {"content": native["logprobs"]}} if native.get("logprobs") else {}
        return {"id": self._id, "created": self._created, "model": native.get("model"), "choices": [choice]}

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments = json.dumps(call["function"].get("arguments") or {}, ensure_ascii=False)
        function, index = {"name": call["function"]["name"], "arguments": arguments}, self._calls
        self._calls += 1
        return {"id": call.get("id") or f"call_{new_id()}", "index": index, "type": "function", "function": function}


def _usage(native: dict[str, Any]) -> dict[str, Any]:
    prompt, output = native.get("prompt_eval_count", 0), native.get("eval_count", 0)
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}}
