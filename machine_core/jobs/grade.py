"""Grading stored runs by a machine's present rubric."""

from typing import Annotated, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report
from machine_core.jobs.spec import FanOut, JobSpec
from machine_core.models.prompt import JUDGE_OUTPUT_TOKENS
from machine_core.models.routing import Route, Routing
from machine_core.records.case_set import CorrectedSets
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.records.money import Nanos


class GradeSpec(JobSpec):
    Result = Report
    kind: Literal["grade"] = "grade"

    machine: Manifest
    runs: list[Annotated[str, Field(max_length=64)]] = Field(min_length=1, max_length=MAX_TRIALS_PER_JOB)
    reuse: bool = Field(False, description="Keep the verdicts of judges that have not changed.")
    corrected: CorrectedSets = Field(default_factory=dict, description="What to grade against in place of their cases.")

    @property
    def graded_by(self) -> Manifest:
        return self.machine

    @property
    def fan_out(self) -> FanOut:
        runs_commands = any(criterion.grader.runs_commands for criterion in self.machine.criteria.values())
        return FanOut("grading", "sandbox" if runs_commands else "model", runs=list(dict.fromkeys(self.runs)))

    def routes(self, routing: Routing) -> list[Route]:
        return self.machine.judge_routes(routing)

    def max_call_cost(self, routing: Routing) -> Nanos:
        return max((route.worst_case(0, JUDGE_OUTPUT_TOKENS) or 0 for route in self.routes(routing)), default=0)
