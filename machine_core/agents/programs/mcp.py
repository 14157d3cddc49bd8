"""A machine's tools are served to pi and opencode over MCP."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from machine_core.agents.gateway.server import GatewayRequest
from machine_core.models.prompt import ToolSchema
from machine_core.records.messages import ToolResult
from machine_core.records.text import printable

MCP = "/mcp"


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
