"""What a good run is."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError


@dataclass(frozen=True)
class Criterion:
    """`applies` says whether a case is held to this criterion. By default, every case is."""

    description: str
    weight: float = 1
    applies: Callable[[Case], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.description, str) or not self.description.strip():
            raise DefinitionError('A criterion needs a description, as in Criterion("At most 30 words.").')
        if not isinstance(self.weight, int | float) or not 0 < self.weight < math.inf:
            raise DefinitionError(f"A criterion's weight must be a number above 0, not {self.weight!r}.")
        if self.applies is not None and not callable(self.applies):
            raise DefinitionError("applies must be a function of the case, as in applies=lambda case: case.expected.")
