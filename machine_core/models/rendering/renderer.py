"""A renderer turns a conversation into a model's tokens, and its tokens back into a reply."""

import os
import threading
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Protocol

from machine_core.models.rendering.example import Example
from machine_core.records.messages import AssistantMessage


@dataclass(frozen=True)
class Datum:
    """This holds tokens, and for each a 1 if the loss falls on it."""

    tokens: "array[int]"
    weights: bytes

    @property
    def size(self) -> int:
        """This many are billed, since the last token is only a target."""
        return len(self.tokens) - 1


class Renderer(Protocol):
    """Each method raises `MachineError` for what the model's format has no place for."""

    name: str
    stop_tokens: list[int]

    def datum(self, turn: Example) -> Datum:
        """The loss falls on the last reply alone."""

    def prompt(self, conversation: Example) -> list[int]: ...

    def reply(self, prompt: Sequence[int], tokens: Sequence[int]) -> AssistantMessage:
        """Thinking that is never closed holds no answer and no call, even if it was the prompt that opened it."""


_loading = threading.Lock()


def renderer_for(model: str) -> Renderer:
    """Give the cookbook's if it is installed and knows the model, else the model's own chat template."""
    with _loading:
        return _load(model)


@cache
def _load(model: str) -> Renderer:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # or it announces that PyTorch is missing
    from machine_core.models.rendering.cookbook import CookbookRenderer
    from machine_core.models.rendering.template import TemplateRenderer

    return (CookbookRenderer.of(model) if find_spec("tinker_cookbook") else None) or TemplateRenderer(model)
