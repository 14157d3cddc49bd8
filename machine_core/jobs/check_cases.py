"""This job finds the cases that could not tell a good run from a bad one."""

from typing import Literal

from pydantic import Field

from machine_core.jobs.spec import FanOut, JobSpec
from machine_core.records.base import Record
from machine_core.records.case import CaseSet


class CheckedCase(Record):
    id: str
    input: str
    reason: str | None = Field(None, description="Why it is discarded.")
    repeats: str | None = Field(None, description="The earlier case with the same input, if that is why.")


class CaseCheckReport(Record):
    checked: int
    kept: int
    discarded: list[CheckedCase]


class CheckCasesSpec(JobSpec):
    Result = CaseCheckReport
    kind: Literal["check_cases"] = "check_cases"

    cases: CaseSet

    @property
    def fan_out(self) -> FanOut:
        return FanOut("case_check", "sandbox", cases=self.cases)
