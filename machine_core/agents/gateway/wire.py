"""The serving sides of the three wire formats share these parts."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from machine_core.agents.builtin import stop_reason_of
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.records.messages import AssistantMessage, Image, Text, images_in
from machine_core.records.usage import Usage

NO_CAP = 10**7


class Unsupported(Exception):
    """The request is sound, but asks for something that cannot be metered or translated. It names that."""


@dataclass(frozen=True)
class ToldReply:
    """This is a reply as the agent is told it."""

    id: str
    message: AssistantMessage

    @property
    def usage(self) -> Usage:
        return (self.message.request and self.message.request.usage) or Usage()

    @property
    def is_cut_off(self) -> bool:
        return stop_reason_of(self.message) == "cut_off"

    @property
    def is_filtered(self) -> bool:
        return stop_reason_of(self.message) == "filtered"


class ServedFormat(Protocol):
    """One instance serves one run."""

    def read(self, body: dict[str, Any]) -> Prompt:
        """Raise LookupError, TypeError, AttributeError or ValueError if the body is no such request."""

    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]: ...

    def events(self, body: dict[str, Any], whole: dict[str, Any]) -> str:
        """Turn what `write` gave into a stream."""


def content_fields(parts: list[Text | Image]) -> dict[str, Any]:
    """Give a message's fields. Texts that were sent as separate blocks stay apart."""
    if images_in(parts):
        return {"content": parts}
    return {"text": "\n\n".join(part.text for part in parts if isinstance(part, Text))}


def tool_schema(declared: dict[str, Any], schema_field: str = "parameters") -> ToolSchema:
    schema = declared.get(schema_field) or {"type": "object", "properties": {}}
    return ToolSchema(name=declared["name"], description=declared.get("description") or "", input_schema=schema)


def given(body: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: body[name] for name in names if body.get(name) is not None}


def refuse_fields(body: dict[str, Any], *names: str) -> None:
    if asked := [name for name in names if body.get(name)]:
        raise Unsupported(f"`{asked[0]}`")


def named_events(events: Iterable[dict[str, Any]]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
