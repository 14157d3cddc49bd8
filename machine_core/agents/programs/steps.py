"""Our loop takes each step when the outside program asks for it. The program calls the tools over MCP."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

from machine_core.agents.builtin import run_agent
from machine_core.agents.context import RunContext
from machine_core.agents.gateway.chat import ServedChat
from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.gateway.wire import ToldReply
from machine_core.agents.programs.process import ProgramProcess
from machine_core.agents.toolbox import Toolbox
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.models.registry import without_keys
from machine_core.records.base import new_id
from machine_core.records.faults import Interruption, PauseJob, StopReason
from machine_core.records.limits import MAX_NESTING
from machine_core.records.messages import AssistantMessage, ToolCall, ToolResult
from machine_core.records.run import Stopwatch
from machine_core.records.text import excerpt, printable

MCP = "/mcp"

CHAT = "/v1/chat/completions"


def send_result(call: GatewayRequest, result: ToolResult) -> None:
    """The program gets this before the run's record has masked it."""
    text = printable(without_keys(result.text))
    _answer(call, {"content": [{"type": "text", "text": text}], "isError": result.is_error})


def introduce(ask: GatewayRequest, tools: Sequence[ToolSchema]) -> None:
    """Answer whatever MCP asks besides calls."""
    if "id" not in ask.body:
        ask.answer(None, HTTPStatus.ACCEPTED)
    elif ask.body.get("method") == "initialize":
        version = ask.body["params"]["protocolVersion"]
        server = {"name": "machine", "version": "1"}
        _answer(ask, {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server})
    elif ask.body.get("method") == "tools/list":
        listed = [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
        _answer(ask, {"tools": listed})
    else:
        _answer(ask, {})


def _answer(ask: GatewayRequest, result: dict[str, Any]) -> None:
    ask.answer({"jsonrpc": "2.0", "id": ask.body.get("id"), "result": result})


@dataclass
class _Told:
    """This is a tool call as the program knows it."""

    call: ToolCall
    result: ToolResult | None = None


class ProgramSteps(Toolbox):
    """This holds back the model and each tool until the program asks for it.

    The model is always sent the run's own record. So it sees what graders will see, and a program that was started
    for a paused run, or for a conversation's next turn, need not be taken through what went before.
    """

    def __init__(self, process: ProgramProcess, context: RunContext) -> None:
        super().__init__(context.machine.tools, Stopwatch())
        self.chat: GatewayRequest | None = None  # the program's unanswered request for a reply
        self._process = process
        self._prefix = process.program.tool_prefix
        self._context = context
        self._told: list[_Told] = []
        self._waiting: list[GatewayRequest] = []
        self._now = 0.0

    def run(self) -> StopReason:
        return run_agent(replace(self._context, model=self, toolbox=self))

    def complete(self, prompt: Prompt) -> AssistantMessage:
        while not self.chat:
            self._listen()
        self._require_our_machine(self.chat)
        reply = self._context.model.complete(prompt)
        self._now = reply.request.ended if reply.request else self._now
        self._told = [_Told(self._as_told(call)) for call in reply.tool_calls]
        # A program only shows these words, so they are made fit for a terminal.
        words = {} if self.chat.has_begun else {"text": printable(reply.text), "reasoning": printable(reply.reasoning)}
        shown = AssistantMessage(request=reply.request, tool_calls=[told.call for told in self._told], **words)
        served, body = ServedChat(), self.chat.body
        self.chat.answer_in_events(served.events(body, served.write(body, ToldReply(new_id(), shown))))
        self.chat = None
        return reply

    def _as_told(self, call: ToolCall) -> ToolCall:
        """Models repeat ids, leave names empty and break off arguments, which programs do not all survive."""
        arguments = json.dumps(_printable_throughout(call.parsed_arguments or {}))
        return ToolCall(id=f"call_{new_id()}", name=self._prefix + excerpt(call.name or "unnamed"), arguments=arguments)

    def confirm(self, question: str) -> bool:
        return self._show_in_tool({"question": printable(question)}).get("confirmed") is True

    def tell(self, progress: str) -> None:
        if self._show_in_tool({"progress": printable(progress)}).get("stopped") is True:
            raise Interruption

    def _show_in_tool(self, news: dict[str, str]) -> dict[str, Any]:
        """Show a tool's news in pi's UI. pi then asks for the call again, and says what the person did."""
        if not self._waiting:
            return {}
        self._waiting.pop().answer(news)
        while not self._waiting:
            self._listen()
        return self._waiting[-1].body

    def refuse_the_rest(self, reason: str) -> None:
        for ask in filter(None, [self.chat, *self._waiting]):
            ask.refuse(reason)

    def call(self, call: ToolCall) -> ToolResult:
        told = next((told for told in self._told if told.result is None), None)
        if told is None:  # left over from before a pause
            return self._context.toolbox.call(call)
        while not (self._waiting or self.chat):
            self._listen()
        told.result = self._refusal(call, told) or self._context.toolbox.call(call)
        self._now = told.result.ended
        self._hand_over_results()
        return told.result

    def _refusal(self, call: ToolCall, told: _Told) -> ToolResult | None:
        """The program went on without asking for the call. Of a call that no tool could take, we say why ourselves."""
        is_sound = call.name in {schema.name for schema in self.schemas} and call.parsed_arguments is not None
        if not (self.chat and is_sound):
            return None
        results = (one for one in ServedChat().read(self.chat.body).messages if isinstance(one, ToolResult))
        dropped = f"Error: {self._process.program.command} dropped this call."
        text = next((result.text for result in results if result.call_id == told.call.id), None) or dropped
        return ToolResult(call_id=call.id, name=call.name, text=text, is_error=True, started=self._now, ended=self._now)

    def _listen(self) -> None:
        ask = self._process.next_ask(check_in=self._context.check_in)
        if ask.path == CHAT:
            self.chat = ask
        elif ask.path == MCP and ask.body.get("method") == "tools/call":
            self._waiting.append(ask)
            self._hand_over_results()
        elif ask.path == MCP:
            introduce(ask, self.schemas)
        elif ask.path == "/idle":  # a person stopped it
            ask.answer({})
            raise Interruption
        else:
            ask.refuse("Wait for the reply to end.")

    def _hand_over_results(self) -> None:
        """Calls are carried out in the model's order, whatever the order in which the program asks for them."""
        for ask in self._waiting.copy():
            told = self._meant_by(ask)
            if told is None:
                self._waiting.remove(ask)
                ask.refuse("The model made no such call.")
            elif told.result:
                self._waiting.remove(ask)
                self._told.remove(told)
                send_result(ask, told.result)

    def _meant_by(self, ask: GatewayRequest) -> _Told | None:
        """pi gives the call's id. opencode gives only its arguments, and rounds large numbers in them."""
        name, arguments = self._prefix + ask.body["params"]["name"], ask.body["params"].get("arguments", {})

        def likeness(told: _Told) -> tuple[bool, bool]:
            return told.call.id == ask.body["id"], told.call.parsed_arguments == arguments

        return max((told for told in self._told if told.call.name == name), key=likeness, default=None)

    def _require_our_machine(self, chat: GatewayRequest) -> None:
        """Nothing is paid for a call of the program's own, such as for a title or a summary."""
        asked = ServedChat().read(chat.body)
        prompt = "".join(message.text for message in asked.messages if message.role == "system")
        tools = {self._prefix + schema.name for schema in self.schemas}
        if prompt.strip() != self._context.machine.instructions.strip() or {t.name for t in asked.tools} != tools:
            program = self._process.program
            raise PauseJob(f"This {program.command} does not keep to the machine's prompt and tools. {program.remedy}")


def _printable_throughout(value: Any, depth: int = MAX_NESTING) -> Any:
    if isinstance(value, dict):
        return {printable(key): _printable_throughout(one, depth - 1) for key, one in value.items() if depth}
    if isinstance(value, list):
        return [_printable_throughout(one, depth - 1) for one in value if depth]
    return printable(value) if isinstance(value, str) else value
