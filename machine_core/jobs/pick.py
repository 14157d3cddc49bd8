"""These steps store parts of a set of cases as sets of their own."""

from hashlib import sha256
from itertools import pairwise

from machine_core.jobs.step import StepContext, step
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet


class Waves(Record):
    waves: list[CaseSet]


@step()
def pick_cases(context: StepContext, *, cases: CaseSet, positions: list[int]) -> CaseSet:
    return context.put_cases(context.cases_at(cases.hash, positions), cases.held_out)


@step()
def deal(context: StepContext, *, cases: CaseSet, ends: list[int], seed: str) -> Waves:
    """Deal waves that end after so many cases. The order is random, since a file is often sorted by difficulty."""
    shuffled = sorted(context.get_cases(cases.hash), key=lambda case: sha256(ascii((seed, case.id)).encode()).digest())
    return Waves(waves=[context.put_cases(shuffled[start:end], cases.held_out) for start, end in pairwise([0, *ends])])
