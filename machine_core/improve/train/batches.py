"""What each step trains on. The same examples always give the same steps, so a fine-tune can go on from any of them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from machine_core.improve.train.finetune import Hyperparameters
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import Datum, Renderer
from machine_core.models.routing import Route
from machine_core.records.money import Nanos


@dataclass(frozen=True)
class TrainingStep:
    data: list[Datum]
    learning_rate: float

    @property
    def tokens(self) -> int:
        return sum(datum.size for datum in self.data)

    def cost(self, route: Route) -> Nanos | None:
        return route.price.training_cost(self.tokens) if route.price else None


def render(examples: Iterable[Example], renderer: Renderer) -> Iterator[Datum]:
    """Make one datum for each different reply, since a file written turn by turn repeats a run's early replies."""
    turns = (turn for example in examples for turn in example.turns())
    different = {hashlib.sha256(turn.to_json().encode()).digest(): turn for turn in turns}
    return map(renderer.datum, different.values())


def plan_steps(data: list[Datum], settings: Hyperparameters) -> list[TrainingStep]:
    batches = []
    for epoch in range(settings.epochs):
        shuffled = random.Random(epoch).sample(data, len(data))
        batches += [shuffled[start : start + settings.batch_size] for start in range(0, len(data), settings.batch_size)]
    return [
        TrainingStep(batch, settings.learning_rate * (1 - done / len(batches))) for done, batch in enumerate(batches)
    ]
