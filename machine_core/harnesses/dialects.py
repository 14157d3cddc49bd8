"""The serving side of the two protocols that programs speak: OpenAI's chat for the model, and MCP for tools."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from machine_core.harnesses.bridge import Ask
from machine_core.providers.model import ToolSchema
from machine_core.providers.usage import Usage
from machine_core.running.trajectory import AssistantMessage, ToolResult

CHAT, MCP = "/v1/chat/completions", "/mcp"


def texts_of(chat: Ask, *roles: str) -> list[str]:
    return [_text(message) for message in chat.body["messages"] if message["role"] in roles]


def result_told(chat: Ask, call_id: str) -> str | None:
    """What the program would tell the model that a call came to."""
    return next((_text(message) for message in chat.body["messages"] if message.get("tool_call_id") == call_id), None)


def tools_offered(chat: Ask) -> set[str]:
    return {tool["function"]["name"] for tool in chat.body.get("tools") or ()}


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def send_reply(chat: Ask, reply: AssistantMessage) -> None:
    calls = [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    delta = {"role": "assistant", "reasoning_content": reply.reasoning, "content": reply.text, "tool_calls": calls}
    usage = (reply.request and reply.request.usage) or Usage()
    chat.answer_with_events(
        {"choices": [{"index": 0, "delta": {name: value for name, value in delta.items() if value}}]},
        {
            "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": usage.prompt, "completion_tokens": usage.output, "total_tokens": usage.total},
        },
    )


def is_tool_call(ask: Ask) -> bool:
    return ask.path == MCP and ask.body.get("method") == "tools/call"


def send_result(call: Ask, result: ToolResult) -> None:
    _answer(call, {"content": [{"type": "text", "text": result.text}], "isError": result.is_error})


def introduce(ask: Ask, tools: Sequence[ToolSchema]) -> None:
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


def _answer(ask: Ask, result: dict[str, Any]) -> None:
    ask.answer({"jsonrpc": "2.0", "id": ask.body.get("id"), "result": result})
