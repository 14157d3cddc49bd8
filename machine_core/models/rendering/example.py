"""An example is one conversation to learn from, and is stored as a line of chat JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from machine_core.models.prompt import ToolSchema
from machine_core.records.base import Record
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.records.text import as_text, well_formed


@dataclass(frozen=True)
class Example:
    messages: list[Message]
    tools: list[ToolSchema]
    unlearned: frozenset[int] = frozenset()  # the places of replies that are only there to be read

    @classmethod
    def from_json(cls, line: str | bytes) -> "Example":
        """Read our own lines and OpenAI's, or raise `ValidationError`."""
        read = _Line.model_validate_json(line)
        tools = [tool.function for tool in read.tools or ()]
        return cls(
            [message.as_ours() for message in read.messages],
            [ToolSchema(name=tool.name, description=tool.description, input_schema=tool.parameters) for tool in tools],
            frozenset(place for place, message in enumerate(read.messages) if message.weight == 0),
        )

    def to_json(self) -> str:
        line: dict[str, Any] = {"messages": [chat_message(message) for message in self.messages]}
        for place in self.unlearned:
            line["messages"][place]["weight"] = 0
        if self.tools:
            line["tools"] = self.chat_tools
            for message in line["messages"]:
                message.setdefault("tool_calls", [])  # the cookbook's loader would fill in a null, and trip over it
        return well_formed(json.dumps(line, ensure_ascii=False)).translate(_OTHER_LINE_ENDS)

    @property
    def chat_tools(self) -> list[dict[str, Any]]:
        return [tool.as_function for tool in self.tools]

    def turns(self) -> Iterator["Example"]:
        """Give the conversation up to each reply. Templates drop earlier thinking, so each is learned as the last."""
        for place, message in enumerate(self.messages):
            if isinstance(message, AssistantMessage) and place > 0 and place not in self.unlearned:
                earlier = frozenset(other for other in self.unlearned if other < place)
                yield Example(self.messages[: place + 1], self.tools, earlier)


# JSON may hold these raw, but `str.splitlines` would cut a line at them.
_OTHER_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def chat_message(message: Message) -> dict[str, Any]:
    """Content is always a list of parts, since the cookbook's loader fails on a file that mixes lists and strings."""
    parts = [{"type": "text", "text": message.text}]
    chat: dict[str, Any] = {"role": message.role, "content": parts}
    if isinstance(message, ToolResult):
        chat |= {"tool_call_id": message.call_id, "name": message.name}
    if isinstance(message, AssistantMessage):
        if message.reasoning:
            parts.insert(0, {"type": "thinking", "thinking": message.reasoning})
        if message.tool_calls:
            chat["tool_calls"] = [
                {"type": "function", "id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                for call in message.tool_calls
            ]
    return chat


class _Part(Record):
    type: Literal["text", "thinking"]
    text: str | None = None
    thinking: str | None = None


class _Called(Record):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _Call(Record):
    id: str | None = None
    function: _Called

    def as_ours(self, number: int) -> ToolCall:
        arguments = as_text(self.function.arguments)
        return ToolCall(id=self.id or f"call_{number}", name=self.function.name, arguments=arguments)


class ChatMessage(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: list[_Part] | str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    weight: float | None = None

    def as_ours(self) -> Message:
        parts = self.content if isinstance(self.content, list) else [_Part(type="text", text=self.content)]
        text = "".join(part.text or "" for part in parts)
        if self.role == "tool":
            return ToolResult(call_id=self.tool_call_id or "", name=self.name or "", text=text)
        if self.role != "assistant":
            return SystemMessage(text=text) if self.role == "system" else UserMessage(text=text)
        return AssistantMessage(
            text=text,
            reasoning=self.reasoning_content or "".join(part.thinking or "" for part in parts),
            tool_calls=[call.as_ours(number) for number, call in enumerate(self.tool_calls or ())],
        )


class _Function(Record):
    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class _Tool(Record):
    function: _Function


class _Line(Record):
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[_Tool] | None = None

    @model_validator(mode="after")
    def _each_message_says_something(self) -> Self:
        """Or a misnamed key would be trained on as silence."""
        for number, message in enumerate(self.messages, 1):
            if message.content is None and not (message.tool_calls or message.reasoning_content):
                raise ValueError(f"message {number} has no `content`")
        return self
