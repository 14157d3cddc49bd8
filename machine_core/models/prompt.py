"""What is asked of a model, and the ways in which asking fails."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.messages import AssistantMessage, Message

AGENT_OUTPUT_TOKENS = 8192
JUDGE_OUTPUT_TOKENS = 4096
UNPROVEN_OUTPUT_TOKENS = 64_000  # what a reply is taken to be able to cost, until the model has kept to a cap


class ToolSchema(Record):
    name: str
    description: str
    input_schema: dict[str, Any]

    @property
    def as_function(self) -> dict[str, Any]:
        """In OpenAI's form, which most formats follow."""
        declared = {"name": self.name, "description": self.description, "parameters": self.input_schema}
        return {"type": "function", "function": declared}


class Prompt(Record):
    messages: list[Message]
    tools: list[ToolSchema] = Field(default_factory=list)
    max_output_tokens: int = Field(AGENT_OUTPUT_TOKENS, ge=1, le=10**7)
    temperature: float | None = None
    purpose: str = Field("agent", pattern=r"^[a-z_]{1,30}$")


class Delta(Record):
    """A piece of a reply as it arrives. After a `restart`, the pieces so far are void and the reply begins again."""

    kind: Literal["text", "reasoning", "restart"]
    text: str = ""


OnDelta = Callable[[Delta], None]


def deltas_of(message: AssistantMessage) -> list[Delta]:
    """Of a reply that came in one piece."""
    deltas = Delta(kind="reasoning", text=message.reasoning), Delta(kind="text", text=message.text)
    return [delta for delta in deltas if delta.text]


class Model(Protocol):
    def complete(self, prompt: Prompt) -> AssistantMessage:
        """The model's next message. Raises `ProviderFault` when there is none to be had."""
