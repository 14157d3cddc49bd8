"""A reply goes back to its model as it came. What only that model can read is left out wherever it would be refused."""

import hashlib
import json
from collections.abc import Iterable

from machine_core.models.prompt import Prompt
from machine_core.records.messages import AssistantMessage, Message, Opaque, ToolResult, images_in, opaque_in


def history_for(model: str, prompt: Prompt) -> list[Message]:
    """Leave out what another model put on its replies, and signed reasoning whose prompt has changed since.

    An edit voids the reasoning that stood after it then. What the model has reasoned since is bound to the edited
    prompt, and stays.
    """
    is_any_signed = any(isinstance(one, AssistantMessage) and one.signed_over for one in prompt.messages)
    history, before = [], _Digest(prompt) if is_any_signed else None
    for message in prompt.messages:
        if isinstance(message, AssistantMessage):
            is_foreign = message.request and message.request.model not in (None, model)
            if is_foreign or (before and message.signed_over not in (None, before.value)):
                message = _bare(message)
        history.append(message)
        if before:
            before.add([message])
    return history


def signed_over(prompt: Prompt, reply: AssistantMessage) -> str | None:
    """Claude binds its reasoning to the system prompt, the tools and all earlier messages, whoever resells it."""
    details = reply.send_back.get("reasoning_details")
    formats = [one.get("format") for one in details if isinstance(one, dict)] if isinstance(details, list) else []
    if not (opaque_in(reply.content, "messages") or any("anthropic" in str(name) for name in formats)):
        return None
    digest = _Digest(prompt)
    digest.add(prompt.messages)
    return digest.value


def _bare(reply: AssistantMessage) -> AssistantMessage:
    calls = [call.model_copy(update={"send_back": {}}) for call in reply.tool_calls]
    content = [part for part in reply.content if not isinstance(part, Opaque)]
    return reply.model_copy(update={"content": content, "tool_calls": calls, "send_back": {}, "signed_over": None})


class _Digest:
    """It covers what a model is sent, and nothing that a run only records, such as times and costs."""

    def __init__(self, prompt: Prompt) -> None:
        system = [message.text for message in prompt.messages if message.role == "system"]
        self._hash = hashlib.sha256(json.dumps([system, [tool.as_function for tool in prompt.tools]]).encode())

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            sent: list[object] = [message.role, message.text, [image.url for image in images_in(message.content)]]
            if isinstance(message, ToolResult):
                sent += [message.call_id, message.is_error]
            elif isinstance(message, AssistantMessage):
                sent += [message.signed_over, [(call.id, call.name, call.arguments) for call in message.tool_calls]]
            self._hash.update(json.dumps(sent).encode())

    @property
    def value(self) -> str:
        return self._hash.hexdigest()[:32]
