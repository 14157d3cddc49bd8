"""A prompt is what is asked of a model."""

from collections.abc import Callable, Mapping, Sequence
from operator import not_
from typing import Any, Literal, Protocol

from pydantic import Field, JsonValue, ValidationError, field_validator
from pydantic.json_schema import SkipJsonSchema

from machine_core.models.schemas import output_format
from machine_core.models.written import CAPS, UNBOUNDED_FIELDS, WrittenRequest
from machine_core.records.base import Record
from machine_core.records.case import CaseTool
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage, Message

AGENT_OUTPUT_TOKENS = 8192
JUDGE_OUTPUT_TOKENS = 4096
UNPROVEN_OUTPUT_TOKENS = 64_000  # what a reply is taken to be able to cost, until the model has kept to a cap

_BOUND_THE_BILL = {
    *("model", "messages", "input", "tools", "n", "stream", "stream_options", "previous_response_id", "service_tier"),
    *CAPS,
    *UNBOUNDED_FIELDS,
}


class ToolSchema(Record):
    name: str
    description: str
    input_schema: dict[str, Any]
    strict: bool = Field(False, exclude_if=not_, description="The provider is to hold calls to the schema.")

    @property
    def as_function(self) -> dict[str, Any]:
        """Give it in OpenAI's form, which most formats follow."""
        declared = {"name": self.name, "description": self.description, "parameters": self.input_schema}
        return {"type": "function", "function": declared | self.model_dump(include={"strict"})}


def with_case_tools(own: Sequence[ToolSchema], of_case: Sequence[CaseTool]) -> list[ToolSchema]:
    """A machine's own tool takes the place of a case's that has its name."""
    names = {tool.name for tool in own}
    return [*own, *(ToolSchema(**dict(tool)) for tool in of_case if tool.name not in names)]


class Sampling(Record):
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = None
    stop: list[str] = Field(default_factory=list)
    extra_body: dict[str, JsonValue] = Field(default_factory=dict, description="Further fields of the request's body.")

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_bill_bounded(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if refused := sorted(fields.keys() & _BOUND_THE_BILL):
            raise ValueError(f"leave out {', '.join(refused)}, since a call could then cost more than was reserved")
        return fields


def sampling_problems(settings: Mapping[str, Any]) -> list[str]:
    try:
        Sampling.model_validate(settings)
    except ValidationError as error:
        return [f"{describe(error)}."]
    return []


class ToolChoice(Record):
    name: str


class Prompt(Sampling):
    messages: list[Message]
    tools: list[ToolSchema] = Field(default_factory=list)
    max_output_tokens: int = Field(AGENT_OUTPUT_TOKENS, ge=1, le=10**7)
    temperature: float | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    purpose: str = Field("agent", pattern=r"^[a-z_]{1,30}$")
    output_schema: dict[str, Any] | None = None
    schema_settings: dict[str, Any] | None = Field(None, description="An agent's own `name` and `strict` for it.")
    schema_is_optional: bool = Field(False, description="It is left out for a model that may not take one.")
    wants_json: bool = Field(False, description="Any JSON object, where there is no schema.")
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool = True
    effort: str | None = Field(None, max_length=100, description="Of reasoning, unless the route gives one.")
    verbosity: str | None = Field(None, max_length=100)
    written: WrittenRequest | None = Field(None, description="The request of an outside agent that this was read from.")
    has_history: bool = Field(False, description="Its messages hold all that the model is to know of earlier turns.")
    # Where a provider may keep what it worked out for the same run's last request.
    memo: SkipJsonSchema[dict[type, Any]] = Field(default_factory=dict, exclude=True, repr=False)
    encoded_messages: SkipJsonSchema[int] = Field(0, exclude=True, repr=False)  # how many it has kept there

    @property
    def new_messages(self) -> list[Message]:
        return self.messages[self.encoded_messages :]

    @property
    def is_worth_caching(self) -> bool:
        """Writing to Claude's cache costs extra, so we ask for it only where a later step is likely to read it."""
        has_steps = self.tools or any(message.role == "assistant" for message in self.messages)
        return bool(has_steps) and "cache_control" not in self.extra_body

    @property
    def schema_format(self) -> dict[str, Any]:
        """Give the output schema in OpenAI's form."""
        assert self.output_schema
        if self.schema_settings is None:
            return output_format(self.output_schema)
        return {"name": "output", **self.schema_settings, "schema": self.output_schema}

    def settings(self, *names: str) -> dict[str, Any]:
        """Give those of them that are set."""
        return {
            name: value for name in names if (value := getattr(self, name)) not in (None, []) and value is not False
        }

    def tool_settings(self, named: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
        """Give them in OpenAI's words, where they are not the usual. `named` writes the choice of one tool."""
        choice = named(self.tool_choice.name) if isinstance(self.tool_choice, ToolChoice) else self.tool_choice
        settings = {"tool_choice": choice, "parallel_tool_calls": self.parallel_tool_calls}
        return {name: value for name, value in settings.items() if value not in (None, "auto", True)}

    def refuse(self, *names: str, api: str) -> None:
        """Dropped in silence, a setting would seem to have been measured."""
        if given := " or ".join(self.settings(*names)):
            remedy = 'Remove it from the machine or its agent, or use a provider with api = "chat".'
            raise ProviderFault("blocked", f"The {api} API takes no {given}. {remedy}", code="refused_setting")


class Delta(Record):
    """A reply arrives in these pieces. After a `restart`, those so far are void and the reply begins again.

    The reply to a request that went on as it was written also brings each `event` of the provider's stream.
    """

    kind: Literal["text", "reasoning", "restart", "event"]
    text: str = ""


OnDelta = Callable[[Delta], None]


def deltas_of(message: AssistantMessage) -> list[Delta]:
    """Give the deltas of a reply that came in one piece."""
    deltas = Delta(kind="reasoning", text=message.reasoning), Delta(kind="text", text=message.text)
    return [delta for delta in deltas if delta.text]


class Model(Protocol):
    def complete(self, prompt: Prompt) -> AssistantMessage:
        """Give the model's next message. Raise `ProviderFault` when there is none to be had."""


class StreamingModel(Protocol):
    def complete(self, prompt: Prompt, on_delta: OnDelta | None = None) -> AssistantMessage:
        """Several threads may call this at once. Whatever `on_delta` raises stops the reply."""
