"""The messages of a run. Times are seconds from the start of the attempt."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.money import Amount
from machine_core.records.usage import Usage


class ModelRequest(Record):
    """One request as it was measured and charged. The times cover the request alone, never a wait before it."""

    started: float
    ended: float
    usage: Usage | None = None
    cost: Amount = 0
    estimated: bool = False
    unpriced: bool = Field(False, description="Its cost is unknown, since its model has no price.")
    error: str | None = None
    lowered_cap: int | None = Field(None, description="The output cap sent, where the one asked for did not fit.")


class ToolCall(Record):
    id: str
    name: str
    arguments: str = Field(description="As the model wrote them, which may not be valid JSON.")

    @property
    def parsed_arguments(self) -> dict[str, Any] | None:
        """None unless they are a JSON object."""
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


class SystemMessage(Record):
    role: Literal["system"] = "system"
    text: str


class UserMessage(Record):
    role: Literal["user"] = "user"
    text: str


class LoopPrompt(Record):
    """What a machine's own loop sent, told by how it differs from the prompt and the reply before."""

    digest: str
    kept: int = Field(description="How many of those messages it starts with.")
    added: list[tuple[str, str]] = Field(description="The role and the text of each further message.")


class AssistantMessage(Record):
    role: Literal["assistant"] = "assistant"
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    finish_reason: str | None = None
    request: ModelRequest | None = None
    send_back: dict[str, Any] = Field(default_factory=dict, description="Fields the provider wants to see again.")
    loop_prompt: LoopPrompt | None = None
    loop_fault: str | None = Field(None, description="Why the machine's own loop ended without an answer.")


class ToolResult(Record):
    role: Literal["tool"] = "tool"
    call_id: str
    name: str
    text: str
    is_error: bool = False
    started: float = 0
    ended: float = 0
    exception: str | None = Field(None, description="What the tool raised, unless that was a `MachineError`.")
    traceback: str | None = None


Message = Annotated[SystemMessage | UserMessage | AssistantMessage | ToolResult, Field(discriminator="role")]
