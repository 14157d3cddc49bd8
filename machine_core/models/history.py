"""A reply goes back to its model as it came. What only that model can read is left out wherever it would be refused."""

import hashlib
import json
from functools import cached_property
from typing import Self

from machine_core.models.prompt import ToolSchema
from machine_core.records.messages import AssistantMessage, Message, Opaque, ToolResult, images_in, opaque_in


class History:
    """These are a run's messages as one model is sent them. The next prompt usually only adds to them.

    An edit voids the signed reasoning that stood after it then. What the model has reasoned since is bound to the
    edited prompt, and stays.
    """

    def __init__(self, model: str, head: object) -> None:
        self.messages: list[Message] = []
        self._model = model
        self._head = head
        self._given: list[Message] = []
        self._hashed = 0

    @classmethod
    def of(cls, messages: list[Message], tools: list[ToolSchema], model: str, earlier: Self | None) -> Self:
        system = [message.text for message in messages if message.role == "system"]
        head = system, [(tool.name, tool.description, tool.input_schema, tool.strict) for tool in tools]
        is_longer = earlier and earlier._head == head and messages[: len(earlier._given)] == earlier._given
        history = earlier if earlier and is_longer else cls(model, head)
        for message in messages[len(history._given) :]:
            history._add(message)
        return history

    def stamped(self, reply: AssistantMessage) -> AssistantMessage:
        return reply.model_copy(update={"signed_over": self._digest()}) if _is_signed(reply) else reply

    def _add(self, message: Message) -> None:
        self._given.append(message)
        if isinstance(message, AssistantMessage):
            is_foreign = message.request and message.request.model not in (None, self._model)
            if is_foreign or (message.signed_over and message.signed_over != self._digest()):
                message = _bare(message)
        self.messages.append(message)

    @cached_property
    def _hash(self) -> "hashlib._Hash":
        return hashlib.sha256(json.dumps(self._head).encode())

    def _digest(self) -> str:
        """Most models sign nothing, so the messages are hashed only when this is asked for."""
        for message in self.messages[self._hashed :]:
            self._hash.update(json.dumps(_as_sent(message)).encode())
        self._hashed = len(self.messages)
        return self._hash.hexdigest()[:32]


def _is_signed(reply: AssistantMessage) -> bool:
    """Claude binds its reasoning to the system prompt, the tools and all earlier messages, whoever resells it."""
    details = reply.send_back.get("reasoning_details")
    formats = [one.get("format") for one in details if isinstance(one, dict)] if isinstance(details, list) else []
    return bool(opaque_in(reply.content, "messages")) or any("anthropic" in str(name) for name in formats)


def _as_sent(message: Message) -> list[object]:
    """Leave out what a run only records, such as times and costs."""
    sent: list[object] = [message.role, message.text, [image.url for image in images_in(message.content)]]
    if isinstance(message, ToolResult):
        sent += [message.call_id, message.is_error]
    elif isinstance(message, AssistantMessage):
        sent += [message.signed_over, [(call.id, call.name, call.arguments) for call in message.tool_calls]]
    return sent


def _bare(reply: AssistantMessage) -> AssistantMessage:
    calls = [call.model_copy(update={"send_back": {}}) for call in reply.tool_calls]
    content = [part for part in reply.content if not isinstance(part, Opaque)]
    return reply.model_copy(update={"content": content, "tool_calls": calls, "send_back": {}, "signed_over": None})
