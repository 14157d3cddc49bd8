"""What a good run is."""

import math
from dataclasses import dataclass

from machine_core.records.errors import DefinitionError


@dataclass(frozen=True)
class Criterion:
    description: str
    weight: float = 1

    def __post_init__(self) -> None:
        if not isinstance(self.description, str) or not self.description.strip():
            raise DefinitionError('A criterion needs a description, as in Criterion("At most 30 words.").')
        if not isinstance(self.weight, int | float) or not 0 < self.weight < math.inf:
            raise DefinitionError(f"A criterion's weight must be a number above 0, not {self.weight!r}.")
