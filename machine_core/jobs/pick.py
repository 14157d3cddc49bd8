"""A part of a stored set of cases, as a set of its own."""

from typing import Literal

from machine_core.jobs.spec import JobSpec
from machine_core.records.case_set import CaseSet


class PickSpec(JobSpec):
    Result = CaseSet
    kind: Literal["pick_cases"] = "pick_cases"

    cases: CaseSet
    positions: list[int]
