"""All that a loop may say to the worker. There is no field for a model, a usage or a cost."""

import hashlib
from operator import not_
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, TypeAdapter, model_validator

from machine_core.records.base import Record


class _Strict(Record):
    model_config = ConfigDict(extra="forbid")


class LoopToolCall(_Strict):
    id: str
    name: str
    arguments: str


class LoopMessage(_Strict):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: list[LoopToolCall] = Field(default_factory=list)
    cut_off: bool = False
    call_id: str = ""
    is_error: bool = False


class OfferedTool(_Strict):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str
    input_schema: dict[str, Any]

    @model_validator(mode="after")
    def _describes_arguments(self) -> Self:
        schema = self.input_schema
        if schema.get("type") != "object" or not isinstance(schema.get("properties", {}), dict):
            raise ValueError(f'the input_schema of {self.name} must be a JSON Schema with "type": "object"')
        return self


class AskRequest(_Strict):
    kind: Literal["ask"]
    messages: list[LoopMessage] = Field(min_length=1)
    tools: list[OfferedTool]
    temperature: float | None = Field(ge=0, le=2)
    max_output_tokens: int | None = Field(ge=1)
    free_text: bool = Field(False, exclude_if=not_)  # Stored digests were made without this field.

    @model_validator(mode="after")
    def _names_each_tool_once(self) -> Self:
        if len({tool.name for tool in self.tools}) < len(self.tools):
            raise ValueError("two tools have the same name")
        return self

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]


class UseRequest(_Strict):
    kind: Literal["use"]
    call: LoopToolCall


class Finish(_Strict):
    kind: Literal["finish"]
    output: str


class Fail(_Strict):
    kind: Literal["fail"]
    trace: str = Field(max_length=4000)
    context_full: bool


Request: TypeAlias = AskRequest | UseRequest | Finish | Fail

REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
