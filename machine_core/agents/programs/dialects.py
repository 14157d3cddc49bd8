"""The serving side of the two protocols that programs speak: OpenAI's chat for the model, and MCP for tools.

A program only ever shows the text that it is sent here, so that text is made fit for a terminal.
"""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from machine_core.agents.gateway.server import GatewayRequest
from machine_core.models.prompt import ToolSchema
from machine_core.records.messages import ToolCall, ToolResult
from machine_core.records.text import printable
from machine_core.records.usage import Usage

CHAT, MCP, IDLE = "/v1/chat/completions", "/mcp", "/idle"


def texts_of(chat: GatewayRequest, *roles: str) -> list[str]:
    return [_text(message) for message in chat.body["messages"] if message["role"] in roles]


def result_told(chat: GatewayRequest, call_id: str) -> str | None:
    """What the program would tell the model that a call came to."""
    return next((_text(message) for message in chat.body["messages"] if message.get("tool_call_id") == call_id), None)


def tools_offered(chat: GatewayRequest) -> set[str]:
    return {tool["function"]["name"] for tool in chat.body.get("tools") or ()}


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def send_words(chat: GatewayRequest, *, reasoning: str = "", text: str = "") -> None:
    for name, words in (("reasoning_content", reasoning), ("content", text)):
        if words:
            _send_delta(chat, {name: printable(words)})


def end_reply(chat: GatewayRequest, calls: Sequence[ToolCall], usage: Usage) -> None:
    for index, call in enumerate(calls):
        function = {"name": call.name, "arguments": call.arguments}
        _send_delta(chat, {"tool_calls": [{"index": index, "id": call.id, "type": "function", "function": function}]})
    chat.send_event(
        {
            "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": usage.prompt, "completion_tokens": usage.output, "total_tokens": usage.total},
        }
    )
    chat.end_events()


def _send_delta(chat: GatewayRequest, delta: dict[str, Any]) -> None:
    chat.send_event({"choices": [{"index": 0, "delta": delta}]})


def is_tool_call(ask: GatewayRequest) -> bool:
    return ask.path == MCP and ask.body.get("method") == "tools/call"


def send_result(call: GatewayRequest, result: ToolResult) -> None:
    _answer(call, {"content": [{"type": "text", "text": printable(result.text)}], "isError": result.is_error})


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
