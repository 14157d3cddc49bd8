"""A machine's loop.py imports only this. It defines `run(task: Task) -> str`, and finishes by returning its answer.

A loop runs in a sandbox that holds this module, the loop's own files and Python's standard library.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # a JSON object as text, which a model may have got wrong
    id: str = "loop"


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: Sequence[ToolCall] = ()  # of a reply
    cut_off: bool = False  # of a reply that reached its limit of tokens
    call_id: str = ""  # of a tool's result
    is_error: bool = False  # of a tool's result


class ContextFull(Exception):
    """Raised by `ask` when the messages are too long for the model."""


class Task(Protocol):
    input: str
    instructions: str
    tools: Sequence[Tool]
    max_steps: int  # the run is stopped if it asks the model more often than this

    def ask(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        temperature: float | None = None,
        max_output_tokens: int | None = None,
        free_text: bool = False,
    ) -> Message:
        """The model's reply. Unless the first message is a system message, the instructions are put first.

        Temperature and output tokens default to the machine's, and the tokens cannot be raised above that.
        If the machine has an output schema, the reply must follow it, unless you ask for `free_text`.
        """

    def use(self, call: ToolCall) -> Message:
        """Run one of the machine's tools, at the model's wish or the loop's own, and give its result."""
