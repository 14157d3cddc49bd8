"""Dealing a set of cases into waves, so that a comparison can stop between them."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Literal

from pydantic import Field

from machine_core.jobs.spec import JobSpec
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet


class Waves(Record):
    waves: list[CaseSet]


class DealSpec(JobSpec):
    """Stores each wave as a set of its own."""

    Result = Waves
    kind: Literal["deal"] = "deal"

    cases: CaseSet
    ends: list[int] = Field(description="How many cases have been dealt at the end of each wave.")
    seed: str

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.cases]

    def dealt(self, cases: Sequence[Case]) -> list[list[Case]]:
        """In a random order, since a file is often sorted by topic or by difficulty."""
        shuffled = sorted(cases, key=lambda case: sha256(ascii((self.seed, case.id)).encode()).digest())
        return [shuffled[start:end] for start, end in pairwise([0, *self.ends])]
