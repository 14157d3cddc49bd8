"""One exchange of a longer talk: whatever drives it sees that exchange alone, and the model sees all that led to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from machine_core.models.prompt import Model, Prompt
from machine_core.records.messages import AssistantMessage, Message


@dataclass(frozen=True)
class WithHistory:
    model: Model
    history: Sequence[Message]
    purpose: str = "agent"

    def complete(self, prompt: Prompt) -> AssistantMessage:
        messages = [*prompt.messages[:1], *(() if prompt.has_history else self.history), *prompt.messages[1:]]
        return self.model.complete(prompt.model_copy(update={"messages": messages, "purpose": self.purpose}))
