"""This reads what an outside agent asks of the gateway. It answers what is free, and refuses what cannot be metered."""

import hashlib
import json
import re
from typing import Any
from urllib.parse import unquote

from machine_core.agents.context import RunContext
from machine_core.agents.gateway.call import AgentCall
from machine_core.agents.gateway.chat import ServedChat
from machine_core.agents.gateway.messages import ServedMessages
from machine_core.agents.gateway.responses import ServedResponses
from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.gateway.stored_replies import lasting_text
from machine_core.agents.gateway.transcript import Transcript
from machine_core.agents.gateway.wire import LABELS, NO_CAP, ServedFormat, Unsupported
from machine_core.agents.names import AgentModels
from machine_core.models.metered import BYTES_PER_TOKEN
from machine_core.models.prompt import Prompt
from machine_core.models.providers.chat.wire import encode_json
from machine_core.models.route import Route
from machine_core.models.written import WrittenRequest
from machine_core.records.errors import describe
from machine_core.records.faults import PauseJob
from machine_core.records.text import excerpt

# Clients put different words before these, as Azure's does with /openai/deployments/NAME.
_CALL = re.compile(r".*/(chat/completions|responses|messages|embeddings)/?")
_COUNT = re.compile(r".*/(messages/count_tokens|responses/input_tokens)")
_MODELS = re.compile(r".*?/models(?:/(.+))?/?")
_HISTORY = ("messages", "input", "system", "instructions", "previous_response_id")
_NONCE = re.compile(r"\[BEGIN [A-Z ]+ (\([0-9a-f]{8}\))\]")
_LONGEST_NAME = 500


class Reader:
    def __init__(self, context: RunContext, models: AgentModels, *, at_import: bool) -> None:
        self._context = context
        self._models = models
        self._at_import = at_import
        self._formats: dict[str, ServedFormat] = {
            "chat/completions": ServedChat(),
            "responses": ServedResponses(),
            "messages": ServedMessages(),
        }

    def call_for(self, ask: GatewayRequest, transcript: Transcript) -> tuple[AgentCall, Route] | None:
        """Give None if the request needs no model, and has been answered."""
        if not ask.is_for_a_provider:  # such as a program's telemetry
            ask.refuse("The gateway serves only model calls.")
        elif ask.method == "GET" and (found := _MODELS.fullmatch(ask.path)):
            ask.answer(_listed(unquote(found[1])) if found[1] else self._list_of_models())
        elif ask.body and _COUNT.fullmatch(ask.path):
            ask.answer({"input_tokens": len(encode_json(ask.body)) // BYTES_PER_TOKEN})
        elif ask.body and (found := _CALL.fullmatch(ask.path)):
            return self._read(ask, self._formats.get(found[1]), transcript)
        else:
            form = ", with a body that is not plain JSON" if ask.method == "POST" and not ask.body else ""
            raise _unsupported(f"{ask.method} {excerpt(ask.path)}{form}")
        return None

    def _list_of_models(self) -> dict[str, Any]:
        return {"object": "list", "data": [*map(_listed, self._models.names)], "has_more": False}

    def _read(
        self, ask: GatewayRequest, format: ServedFormat | None, transcript: Transcript
    ) -> tuple[AgentCall, Route] | None:
        try:
            asked = _prompt(ask, format)
        except Unsupported as what:
            raise _unsupported(excerpt(str(what))) from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            ask.refuse(f"The request is not valid: {describe(error)}")
            return None
        assert asked.written
        said = ask.headers if self._context.machine.inspect_task else {}
        name = unquote(said.get("x-machine-model", "")) or str(ask.body.get("model") or "")
        route = self._models.route_for(name := name[:_LONGEST_NAME], asked.written.api)
        part, is_mapped = said.get("x-machine-part", ""), route is not self._models.route
        is_step = bool(format) and not self._at_import and part not in ("scorer", "probe")
        if is_step:
            settings = {field: value for field, value in ask.body.items() if field not in (*_HISTORY, *LABELS)}
            digest = _digest([asked.written.api, name, lasting_text(json.dumps(settings, sort_keys=True))])
            asked = asked.model_copy(update={"messages": transcript.hear(asked.messages)})
        elif part == "scorer":
            digest = _digest([name, _without_nonce(json.dumps(ask.body))])
        else:  # Each turn of a conversation pays for its own.
            digest = _digest([len(self._context.run.history), ask.body])
        prompt = self._within_settings(asked, is_mapped, "judge" if part == "scorer" else self._context.purpose)
        return AgentCall(ask, format, prompt, digest, is_step, is_mapped, part), route

    def _within_settings(self, asked: Prompt, is_mapped: bool, purpose: str) -> Prompt:
        """What the machine sets replaces what the agent asked for. Its sampling settings are for its own model."""
        machine, cap = self._context.machine, asked.max_output_tokens
        own = {} if is_mapped else {"temperature": machine.temperature, **machine.sampling}
        settings = {name: value for name, value in own.items() if value not in (None, (), [], {})}
        if cap == NO_CAP or ("max_output_tokens" in machine.stated and purpose != "judge"):
            settings["max_output_tokens"] = min(cap, machine.max_output_tokens)
        return Prompt(**dict(asked) | settings | {"purpose": purpose, "has_history": True})


def _prompt(ask: GatewayRequest, format: ServedFormat | None) -> Prompt:
    body, headers = ask.body, dict(ask.headers)
    if not format:
        if not body["input"]:
            raise ValueError("`input` is empty")
        return Prompt(messages=[], max_output_tokens=1, written=WrittenRequest(api="embeddings", body=body))
    prompt, lost, earlier = format.read(body), list(format.lost(body)), format.earlier_tokens(body)
    written = WrittenRequest(api=format.api, body=body, headers=headers, lost=lost, earlier_tokens=earlier)
    return prompt.model_copy(update={"written": written})


def _without_nonce(request: str) -> str:
    """Inspect's judges mark their prompts with a code that is new each time, and a repeat must not be paid for."""
    return request.replace(found[1], "") if (found := _NONCE.search(request)) else request


def _digest(value: object) -> str:
    return hashlib.sha256(encode_json(value)).hexdigest()


def _listed(name: str) -> dict[str, Any]:
    """Describe a model in a form that OpenAI's clients and Anthropic's both read."""
    for_anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "machine", **for_anthropic}


def _unsupported(what: str) -> PauseJob:
    return PauseJob(f"The agent asked for {what}, which the gateway does not serve. Switch that off in the agent.")
