"""A run's requests repeat its whole history. Each shares that with the one before, and encodes only what is new."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from machine_core.models.bodies import Blocks, Body
from machine_core.models.providers.chat.wire import encode_json
from machine_core.records.messages import AssistantMessage, Message

# One piece that grew at every step would be copied each time, and leave holes that double a long run's memory.
BLOCK_BYTES = 262_144


@dataclass(frozen=True)
class EncodedRequest:
    """A body that starts with its history, which is a list of items."""

    messages: Sequence[Message] = ()
    body: Body = b""
    last_item: dict[str, Any] | None = None  # the next request may put it otherwise, as without a mark for the cache
    before_last_item: tuple[bytes, ...] = ()

    def leads_to(self, messages: Sequence[Message]) -> bool:
        """A reply must come next, and stand alone, since the formats group the messages on either side of one."""
        known = len(self.messages)
        reply = messages[known] if known < len(messages) else None
        if not isinstance(reply, AssistantMessage) or not (reply.tool_calls or reply.text.strip()):
            return False
        return bool(self.last_item and self.last_item.get("role") != "assistant") and messages[:known] == self.messages

    def extended(self, messages: Sequence[Message], body: dict[str, Any], history_field: str) -> "EncodedRequest":
        """The history in `body` starts at this one's last item."""
        if not body[history_field]:
            return EncodedRequest(body=encode_json(body))
        *items, last = body[history_field]
        *full, filling = self.before_last_item or [b'{"%b": [' % history_field.encode()]
        between = encode_json(items)[1:-1] + b", " if items else b""
        start = (*full, filling + between) if len(filling) < BLOCK_BYTES else (*full, filling, between)
        rest = encode_json({name: value for name, value in body.items() if name != history_field})
        whole = Blocks((*start, b"".join([encode_json(last), b"], ", rest[1:]])))
        return EncodedRequest(messages, whole if len(whole) > BLOCK_BYTES else bytes(whole), last, start)
