"""Keeping a long history within the model's window by dropping old tool results. The run's record keeps them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from machine_core.models.prompt import Model, Prompt
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage, Message, ToolResult
from machine_core.records.run import Run

DROPPED = "[This result was dropped to make room. Call the tool again if you need it.]"


@dataclass
class WithinWindow:
    """Only the server knows what fits. Half goes at once, so the prompt's start seldom changes, and stays cached."""

    model: Model
    run: Run
    kept_from: int = 0  # results before this place are dropped

    def complete(self, prompt: Prompt) -> AssistantMessage:
        may_ask_again = True
        while True:
            messages = [
                _dropped(one) if at < self.kept_from and _size(one) else one for at, one in enumerate(prompt.messages)
            ]
            try:
                reply = self.model.complete(prompt.model_copy(update={"messages": messages}))
            except ProviderFault as fault:
                if fault.kind == "context_full" and self._drop_more(messages):
                    continue
                raise
            if not (may_ask_again and reply.request and _lacked_room(reply, prompt) and self._drop_more(messages)):
                return reply
            may_ask_again = False
            self.run.note_request(reply.request.model_copy(update={"error": "The window left no room for the reply."}))

    def _drop_more(self, messages: Sequence[Message]) -> bool:
        """Drop the older half, by size. What the model has not yet seen goes last."""
        sizes = [_size(one) for one in messages]
        seen = max((at for at, one in enumerate(messages) if isinstance(one, AssistantMessage)), default=0)
        sizes = sizes[:seen] if any(sizes[:seen]) else sizes
        left = total = sum(sizes)
        while left > total / 2:
            left -= sizes[self.kept_from]
            self.kept_from += 1
        return total > 0


def _size(message: Message) -> int:
    """Estimate what dropping it would save."""
    if not isinstance(message, ToolResult):
        return 0
    return max(0, len(message.text) - len(DROPPED)) + 4000 * len(message.content[1:])


def _dropped(message: Message) -> Message:
    return message.model_copy(update={"text": DROPPED, "content": []})


def _lacked_room(reply: AssistantMessage, prompt: Prompt) -> bool:
    """Say whether it was cut off well short of its own cap."""
    written = reply.request.usage.output if reply.request and reply.request.usage else 0
    return reply.finish_reason in ("length", "model_length") and 0 < written < prompt.max_output_tokens / 2
