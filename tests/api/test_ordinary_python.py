from machine_core.definition.snapshot import capture
from tests.support.model_server import say

ASYNC = """
import asyncio
from .._shared.text import shout
lock = asyncio.Lock()

@tool
async def loud(text: str):
    async with lock:
        await asyncio.sleep(0.02)
        return shout(text)

async def is_loud(run):
    return run.output == shout(run.input)
"""
SERVER = """
import os
from mcp.server.mcpserver import MCPServer
server = MCPServer("test")

@server.tool()
def process(add: int) -> str:
    "Its id."
    return str(os.getpid() + add)

server.run()
"""


def test_async_tools_and_checks_with_shared_code(project, model):
    project.write("machines/_shared/text.py", "shout = str.upper")
    project.machine(code=ASYNC, evaluator='{"loud": check("loud", is_loud)}', settings="tools=[loud]")
    project.machine("other")
    model.script = lambda r: r.tool_results[0] if r.tool_results else say(calls=[("loud", {"text": r.input})])
    assert project.json("suite", "m")["passed"] == 4
    assert "_shared/text.py" not in capture(project.root / "machines", "other").files


def test_one_mcp_server_takes_every_call(project, model):
    code = f"import sys\ntools = mcp_tools([sys.executable, {str(project.write('server.py', SERVER))!r}])"
    project.machine(code=code, evaluator='{"used": called("process")}', settings="tools=tools")
    calls = [("process", {"add": 0}), ("process", {"add": "x"})]
    model.script = lambda request: "Done." if request.tool_results else say(calls=calls)
    report = project.json("suite", "m")
    assert (report["passed"], report["exceptions"]) == (4, {})
    results = [request.tool_results for request in model.requests if request.tool_results]
    assert len({int(process) for process, _ in results}) == 1
    assert results[0][1].startswith("Error")


def test_an_mcp_server_that_does_not_start(project):
    project.machine(code="mcp_tools(['no-such-server'])")
    assert "The MCP server did not answer" in project.json("suite", "m", code=2)["error"]
