"""The serving sides of the wire formats share these parts."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from machine_core.agents.builtin import stop_reason_of
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.models.written import Api
from machine_core.records.messages import AssistantMessage, Image, Text, images_in
from machine_core.records.usage import Usage

NO_CAP = 10**7

# These say how a call is sent, filed or cached, and change nothing that the model writes.
LABELS = (
    *("model", "stream", "stream_options", "store", "metadata", "client_metadata", "user", "safety_identifier"),
    *("service_tier", "cache_control", "prompt_cache_key", "prompt_cache_retention"),
)


class Unsupported(Exception):
    """The request is sound, but we could not record its reply. It names what was asked for."""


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


class ServedFormat(ABC):
    """One instance serves one run. What reads a body raises LookupError, TypeError, AttributeError or ValueError."""

    api: ClassVar[Api]
    end_of_stream: ClassVar[str] = ""

    @abstractmethod
    def read(self, body: dict[str, Any]) -> Prompt:
        """Give what the run's record, and a provider of another format, can make of the request."""

    @abstractmethod
    def lost(self, body: dict[str, Any]) -> Iterator[str]:
        """Name whatever `read` leaves out, if it could change the reply."""

    @abstractmethod
    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]:
        """Translate a reply of another format."""

    @abstractmethod
    def events(self, body: dict[str, Any], whole: dict[str, Any]) -> str:
        """Turn a whole reply into a stream."""

    @abstractmethod
    def is_closing(self, event: dict[str, Any]) -> bool:
        """Say whether a client may take the reply for complete once it has this event."""

    def framed(self, body: dict[str, Any], event: dict[str, Any]) -> str:
        """Write one event of the provider's stream for the agent."""
        return named_events([event])

    def earlier_tokens(self, body: dict[str, Any]) -> int:
        """Count what the provider holds of this conversation, and so bills without its being sent."""
        return 0

    def remember(self, body: dict[str, Any], whole: dict[str, Any]) -> None:  # noqa: B027
        """Take note of a reply that a later request may continue."""


def content_fields(parts: list[Text | Image]) -> dict[str, Any]:
    """Give a message's fields. Texts that were sent as separate blocks stay apart."""
    if images_in(parts):
        return {"content": parts}
    return {"text": "\n\n".join(part.text for part in parts if isinstance(part, Text))}


def unread(part: dict[str, Any]) -> Text:
    return Text(text=f"[content of type {part['type']}]")


def tool_schema(declared: dict[str, Any], schema_field: str = "parameters") -> ToolSchema:
    return ToolSchema(
        name=declared["name"],
        description=declared.get("description") or "",
        input_schema=declared.get(schema_field) or {"type": "object", "properties": {}},
        strict=bool(declared.get("strict")),
    )


def given(body: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: body[name] for name in names if body.get(name) is not None}


def others(fields: Mapping[str, Any] | None, known: Collection[str]) -> Iterator[str]:
    """Name the fields that are set and are not among the known ones."""
    return (f"`{name}`" for name, value in (fields or {}).items() if value and name not in known)


def lost_parts(content: Any, known: Collection[str]) -> Iterator[str]:
    for part in content if isinstance(content, list) else ():
        if part["type"] not in known:
            yield f"content of type {part['type']}"
        image = part["image_url"] if isinstance(part.get("image_url"), dict) else part
        if image.get("detail") not in (None, "auto"):
            yield "an image's `detail`"


def named_events(events: Iterable[dict[str, Any]]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
