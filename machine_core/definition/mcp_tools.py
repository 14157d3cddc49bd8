"""An MCP server's tools are called through the official SDK."""

import asyncio
import json
import re
import sys
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from os import PathLike
from typing import Any

from machine_core.definition.awaiting import shared_loop
from machine_core.definition.tool import Tool
from machine_core.records.errors import DefinitionError, MachineError, describe, extra

Server = str | Sequence[str | PathLike[str]]


def mcp_tools(
    server: Server,
    *,
    only: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> list[Tool]:
    """`server` is a command as a list, or a URL. One connection serves every call, until the machine is unloaded."""
    if isinstance(server, str) != str(server).startswith(("http://", "https://")) or not server:
        raise DefinitionError('mcp_tools takes a URL, or a command as a list: ["python", "server.py"].')
    connection = _Connection(server, env, headers, timeout)
    listed = {tool.name: tool for tool in connection.tools}
    if unknown := set(only or ()) - listed.keys():
        raise DefinitionError(f"The MCP server has no tool {min(unknown)}, only: {', '.join(listed)}.")
    return [connection.tool(listed[name]) for name in (listed if only is None else only)]


class _Connection:
    def __init__(
        self, server: Server, env: Mapping[str, str] | None, headers: Mapping[str, str] | None, timeout: float
    ) -> None:
        extra("mcp", "mcp")
        ready: Future[tuple[Any, list[Any]]] = Future()
        holding = asyncio.run_coroutine_threadsafe(_hold(server, env, headers, timeout, ready), shared_loop())
        weakref.finalize(self, holding.cancel)
        try:
            self._client, self.tools = ready.result(timeout)
        except Exception as error:
            holding.cancel()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise DefinitionError(f"The MCP server did not answer ({describe(error)}). Check that it runs.") from None

    def tool(self, listed: Any) -> Tool:
        async def execute(**arguments: Any) -> str:
            try:
                result = await self._client.call_tool(listed.name, arguments)
            except extra("mcp", "mcp").MCPError as error:
                if error.code == -32602:  # invalid arguments are the model's fault; any other is a broken tool
                    raise MachineError(error.message) from None
                raise
            texts = (getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in result.content)
            text = "\n".join(texts) or json.dumps(result.structured_content)
            if result.is_error:
                raise MachineError(text)
            return text

        return Tool(
            re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64], listed.description or "", listed.input_schema, execute
        )


async def _hold(
    server: Server, env: Mapping[str, str] | None, headers: Mapping[str, str] | None, timeout: float, ready: Future[Any]
) -> None:
    """The SDK's contexts must be left by the task that entered them, so this one lives until it is cancelled."""
    mcp = extra("mcp", "mcp")
    try:
        async with AsyncExitStack() as stack:
            if isinstance(server, str):
                http = extra("httpx2", "mcp").AsyncClient(headers=headers, timeout=timeout)
                connect = extra("mcp.client.streamable_http", "mcp").streamable_http_client
                transport = connect(server, http_client=await stack.enter_async_context(http))
            else:
                command, *args = map(str, server)
                transport = mcp.stdio_client(
                    mcp.StdioServerParameters(command=command, args=args, env=env), sys.__stderr__
                )
            client = await stack.enter_async_context(mcp.Client(transport, read_timeout_seconds=timeout))
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=cursor))
            ready.set_result((client, [tool for page in pages for tool in page.tools]))
            _held.add(task := asyncio.current_task())
            stack.callback(_held.discard, task)
            await asyncio.Event().wait()
    except Exception as error:
        if not ready.done():
            ready.set_exception(error)


_held: set[object] = set()  # a loop refers to its tasks only weakly
