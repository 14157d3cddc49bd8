"""A machine's own code imports only these names."""

from machine_core.definition.agent import AgentTask, command, endpoint
from machine_core.definition.from_inspect import from_inspect
from machine_core.definition.machine import Machine, define_child, define_machine
from machine_core.definition.mcp_tools import mcp_tools
from machine_core.definition.rubric import Criterion, Score
from machine_core.definition.side_files import environment_from, instructions_from, model_from
from machine_core.definition.tool import Person, Tool, tool
from machine_core.grading.common import called, check, choice, contains, exact, label, matches, number, valid_json
from machine_core.grading.hidden_tests import hidden_tests
from machine_core.grading.jev import jev
from machine_core.grading.judge import judge
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.evidence import added_lines, changed_files, final_files, tool_calls
from machine_core.records.messages import AssistantMessage, Image, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.records.run import Run, reasoning_of
from machine_core.sandbox.protocol import CommandResult, Sandbox

__all__ = [
    "AgentTask",
    "AssistantMessage",
    "Case",
    "CommandResult",
    "Criterion",
    "Image",
    "Machine",
    "MachineError",
    "Person",
    "Run",
    "Sandbox",
    "Score",
    "SystemMessage",
    "Tool",
    "ToolCall",
    "ToolResult",
    "UserMessage",
    "added_lines",
    "called",
    "changed_files",
    "check",
    "choice",
    "command",
    "contains",
    "define_child",
    "define_machine",
    "endpoint",
    "environment_from",
    "exact",
    "final_files",
    "from_inspect",
    "hidden_tests",
    "instructions_from",
    "jev",
    "judge",
    "label",
    "matches",
    "mcp_tools",
    "model_from",
    "number",
    "reasoning_of",
    "tool",
    "tool_calls",
    "valid_json",
]
