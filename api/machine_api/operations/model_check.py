"""`doctor --call` tries a model in three small calls. What it finds may go into a bug report, so it holds no secret."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TypeAlias

from machine_api.client import Client
from machine_api.operations.findings import Finding, Level
from machine_api.service.sessions import Fault, ModelAnswer, ModelCall, ModelFacts, NamedModel
from machine_core.definition.output import fits
from machine_core.models.options import ModelOptions
from machine_core.models.prompt import Delta, OnDelta, Prompt, ToolSchema
from machine_core.models.registry import without_keys
from machine_core.records.errors import MachineError
from machine_core.records.messages import AssistantMessage, Message, ModelRequest, ToolCall, ToolResult, UserMessage
from machine_core.records.money import format_money
from machine_core.records.text import plural
from machine_core.records.usage import total_usage

Row: TypeAlias = tuple[str, Level, str]

_OUTPUT_TOKENS = 1024

_WORD = "marigold"
_TOOL = ToolSchema(
    name="get_word", description="Gives today's word.", input_schema={"type": "object", "properties": {}}
)
_ASK_FOR_WORD = UserMessage(text="Call get_word. Then tell me today's word in a short sentence.")
# The question does not ask for JSON, so only a server that holds the model to this schema can pass.
_SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}

# These are an address's password and query, and the ends of a key, which a provider may quote around stars.
_PRIVATE = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?\w[^\s;]*=[^\s;]*|[\w-]*\*{3,}[\w-]*")


def check_model(client: Client, model: str) -> Iterator[Finding]:
    rows: list[Row] = []
    try:
        for row in _ModelCheck(client, model).rows():
            rows.append(row)
    except MachineError as error:
        rows.append(("set-up", "problem", str(error)))
    for check, level, text in rows:
        with client.keys.in_use():
            text = _PRIVATE.sub("…", without_keys(text))
        yield Finding(topic="call", check=check, level=level, text=" ".join(text.split()))


def shutdown(facts: ModelFacts) -> tuple[Level, str]:
    if not facts.shutdown_date:
        return "ok", "No shutdown date was found."
    if facts.shutdown_date <= datetime.now(UTC).date().isoformat():
        return "problem", f"The shutdown date of {facts.model} was {facts.shutdown_date}. Choose another model."
    return "note", f"{facts.model} shuts down on {facts.shutdown_date}."


class _ModelCheck:
    def __init__(self, client: Client, model: str) -> None:
        self._relay = client.service.relay
        self._named = NamedModel(model=model, options=client.model_options(ModelOptions(model=model)))
        self._requests: list[ModelRequest] = []

    def rows(self) -> Iterator[Row]:
        facts = self._relay.facts(self._named)
        yield "model", "ok", f"{facts.model} is called in {facts.format}, by machine {version('machine-core')}."
        yield "shutdown", *shutdown(facts)
        first = self._ask([_ASK_FOR_WORD], tools=[_TOOL])
        yield "tool call", *_tool_call(first)
        if first.fault and not _lacks_the_feature(first.fault):
            return  # No other call would fare better.
        yield from self._second_turn(first.reply)
        yield "schema", *_schema(self._ask([UserMessage(text="What is 2 + 3?")], output_schema=_SCHEMA))
        yield "usage", *self._usage()
        yield "price", *self._price(facts)

    def _second_turn(self, first: AssistantMessage | None) -> Iterator[Row]:
        """It is streamed, which saves a call."""
        deltas: list[Delta] = []
        if first is None:
            yield "second turn", "note", "It was not tried, since the model takes no tools."
            answer = self._ask([UserMessage(text="Count from one to five.")], deltas.append)
        else:
            call = ToolCall(id="call00001", name=_TOOL.name, arguments="{}")
            first = first if first.tool_calls else AssistantMessage(tool_calls=[call])
            results = [ToolResult(call_id=one.id, name=one.name, text=_WORD) for one in first.tool_calls]
            answer = self._ask([_ASK_FOR_WORD, first, *results], deltas.append, tools=[_TOOL])
            yield "second turn", *_second_turn(answer)
        yield "streaming", *_streaming(answer, deltas)

    def _ask(self, messages: list[Message], on_delta: OnDelta | None = None, **settings: object) -> ModelAnswer:
        usual = {"messages": messages, "max_output_tokens": _OUTPUT_TOKENS, "purpose": "doctor"}
        call = ModelCall(machine="doctor", prompt=Prompt.model_validate(usual | settings), **dict(self._named))
        answer = self._relay.stream(call, on_delta) if on_delta else self._relay.complete(call)
        self._requests += answer.requests
        return answer

    def _usage(self) -> tuple[Level, str]:
        answered = [request for request in self._requests if not request.error]
        if not answered:
            return "problem", "No call was answered."
        if missing := sum(request.usage is None for request in answered):
            return (
                "note",
                f"It gave none for {missing} of {len(answered)} calls. Such a call is charged its worst case.",
            )
        usage = total_usage(request.usage for request in answered)
        return "ok", f"{plural(len(answered), 'call')} read {usage.prompt:,} tokens and wrote {usage.output:,}."

    def _price(self, facts: ModelFacts) -> tuple[Level, str]:
        if not (price := facts.price):
            remedy = f'Run `machine prices --update`, or give one in machine.toml, under [prices."{facts.model}"].'
            return "note", f"It has no price. {remedy}"
        if price.is_free:
            return "ok", "It is free."
        cost = format_money(sum(request.cost for request in self._requests))
        return "ok", f"At ${price.input} in and ${price.output} out for a million tokens, this check cost {cost}."


def _tool_call(answer: ModelAnswer) -> tuple[Level, str]:
    if not (reply := answer.reply):
        return _no_reply(answer)
    if not any(call.name == _TOOL.name and call.parsed_arguments is not None for call in reply.tool_calls):
        return _fell_short(reply, "It did not call the tool, so the second turn uses a made-up call.")
    request = answer.requests[-1]
    return "ok", f"It called the tool in {request.ended - request.started:.1f} s."


def _second_turn(answer: ModelAnswer) -> tuple[Level, str]:
    if not (reply := answer.reply):
        return _no_reply(answer)
    if _WORD not in reply.text.lower():
        return _fell_short(reply, "The server took the tool's result, but the model did not repeat it.")
    return "ok", "It repeated the tool's result."


def _streaming(answer: ModelAnswer, deltas: list[Delta]) -> tuple[Level, str]:
    if not answer.reply:
        return "problem", "The streamed call failed."
    pieces = max(sum(delta.kind == kind for delta in deltas) for kind in ("text", "reasoning"))
    return ("ok", f"The reply came in {pieces} pieces.") if pieces > 1 else ("note", "The reply came all at once.")


def _schema(answer: ModelAnswer) -> tuple[Level, str]:
    if not (reply := answer.reply):
        return _no_reply(answer)
    if not fits(_SCHEMA, reply.text):
        return _fell_short(reply, "The reply does not fit it, so the server may ignore an output_schema.")
    return "ok", "The reply fits it."


def _fell_short(reply: AssistantMessage, how: str) -> tuple[Level, str]:
    if reply.finish_reason == "length":
        return "note", f"{how} Its reply was cut off."
    return ("note", how) if reply.text.strip() or reply.tool_calls else ("problem", "Its reply was empty.")


def _no_reply(answer: ModelAnswer) -> tuple[Level, str]:
    """A model that lacks a feature still serves the machines that do without it."""
    assert answer.fault
    if _lacks_the_feature(answer.fault):
        return "note", f"The model does not take this. {answer.requests[-1].error if answer.requests else ''}"
    return "problem", answer.fault.message


def _lacks_the_feature(fault: Fault) -> bool:
    return fault.code == "refused_setting"
