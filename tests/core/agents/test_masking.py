"""A tool's result leaves the toolbox before the run's record masks it."""

import pytest

from machine_core import Tool, ToolCall, ToolResult
from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.programs.steps import send_result
from machine_core.agents.toolbox import Toolbox
from machine_core.records.run import Stopwatch

KEY = "sk-0123456789" * 4


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def test_an_exception_that_is_cut_short_keeps_no_part_of_a_key():
    def fail():
        raise ValueError("x" * 160 + KEY)

    toolbox = Toolbox([Tool("t", "T.", {"type": "object"}, fail)], Stopwatch())
    assert toolbox.call(ToolCall(id="c", name="t", arguments="{}")).exception.endswith("x[OPENAI_API_KEY]")


def test_an_agent_program_is_not_shown_a_key():
    send_result(call := GatewayRequest("/mcp", {}), ToolResult(call_id="c", name="t", text=KEY))
    assert '"text": "[OPENAI_API_KEY]"' in call.outbox.get()
