"""This job finds the cases that could not tell a good run from a bad one."""

from operator import not_
from typing import Literal

from pydantic import Field

from machine_core.jobs.spec import FanOut, JobSpec
from machine_core.records.base import Record
from machine_core.records.case import CaseSet, ChosenTests


class CheckedCase(Record):
    id: str
    input: str
    reason: str | None = Field(None, description="Why it is discarded.")
    repeats: str | None = Field(None, description="The earlier case with the same input, if that is why.")
    leak: str | None = Field(None, exclude_if=not_, description="The file that shows the fix, if that is why.")
    chosen: ChosenTests | None = Field(None, exclude_if=not_)


class CaseCheckReport(Record):
    checked: int
    kept: int
    discarded: list[CheckedCase]
    chosen: dict[str, ChosenTests] = Field(default_factory=dict, exclude_if=not_, description="By each case's id.")


class CheckCasesSpec(JobSpec):
    Result = CaseCheckReport
    kind: Literal["check_cases"] = "check_cases"

    cases: CaseSet
    choose_tests: bool = Field(False, description="Choose each case's tests, as `cases from-git` does.")

    @property
    def fan_out(self) -> FanOut:
        return FanOut("case_check", "sandbox", cases=self.cases)
