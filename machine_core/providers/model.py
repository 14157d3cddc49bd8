"""What is asked of a model, and the ways in which asking fails."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from pydantic import Field

from machine_core.record import Record
from machine_core.running.trajectory import AssistantMessage, Message

AGENT_OUTPUT_TOKENS = 8192
JUDGE_OUTPUT_TOKENS = 4096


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


class Model(Protocol):
    def complete(self, prompt: Prompt) -> AssistantMessage:
        """The model's next message. Raises `ProviderFault` when there is none to be had."""


FaultKind = Literal[
    "busy",  # rate limited: worth many tries, and everyone should slow down
    "transient",  # worth a few tries
    "unreachable",  # worth a few tries, and then no other call will do better
    "blocked",  # key, quota or model name: no call can succeed until a person acts
    "context_full",
    "rejected",  # this request will never succeed, though others may
]


class ProviderFault(Exception):
    def __init__(
        self, kind: FaultKind, message: str, *, may_be_billed: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.may_be_billed = may_be_billed
        self.retry_after = retry_after
