"""A model that needs nothing, for trying out the plumbing."""

import json

from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.providers.chat.streaming import tell_whole
from machine_core.models.providers.chat.wire import Completion
from machine_core.records.messages import AssistantMessage
from machine_core.records.usage import Usage

_VERDICT = json.dumps({"reason": "The echo harness gives every run this score.", "score": 0.5})


def echo(prompt: Prompt, on_delta: OnDelta | None = None) -> Completion:
    last_said = next((message.text for message in reversed(prompt.messages) if message.role == "user"), "")
    text = _VERDICT if prompt.purpose == "judge" else last_said
    reply = AssistantMessage(text=text, finish_reason="stop")
    if on_delta:
        tell_whole(reply, on_delta)
    return Completion(reply, Usage())
