"""A run's requests repeat its whole history. Each copies that from the one before, and encodes only what is new."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from machine_core.models.providers.chat.wire import encode_json
from machine_core.records.messages import Message

_OPENING = b'{"messages": ['


@dataclass(frozen=True)
class EncodedRequest:
    """A body that starts with its messages."""

    messages: Sequence[Message] = ()
    body: bytes = _OPENING
    messages_end: int = len(_OPENING)

    def leads_to(self, messages: Sequence[Message]) -> bool:
        """A reply must come next, since how tool results are encoded depends on what follows them."""
        known = len(self.messages)
        return known < len(messages) and messages[known].role == "assistant" and messages[:known] == self.messages

    def extended(self, messages: Sequence[Message], body: dict[str, Any]) -> "EncodedRequest":
        """`body` holds only those of the messages that this one lacks."""
        new = encode_json(body["messages"])[1:-1]
        new = b", " + new if new and self.messages else new
        rest = encode_json({name: value for name, value in body.items() if name != "messages"})
        whole = b"".join([memoryview(self.body)[: self.messages_end], new, b"], ", rest[1:]])
        return EncodedRequest(messages, whole, self.messages_end + len(new))
