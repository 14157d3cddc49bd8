"""In this job a model answers a yes-or-no question about every run, which gives the rate of anything."""

from collections import Counter
from collections.abc import Mapping
from operator import not_
from typing import Literal

from pydantic import Field

from machine_core.jobs.diff import Difference
from machine_core.jobs.explain.evidence import ReadRuns
from machine_core.jobs.explain.explanation import Diagnosis, SuiteRuns, by_case, grouped, paired, rate_difference
from machine_core.jobs.failures import FailureGroup
from machine_core.jobs.reading import JudgedShare, Readings, RunReading, StagedReading
from machine_core.jobs.spec import Stages, result_of
from machine_core.records.base import Record

YES, NO, UNKNOWN = "yes", "no", "unknown"
_POINTS = {YES: 1.0, NO: 0.0}

_TASK = """\
You answer one question about one run of an AI agent.

The agent's purpose: {intent}
The question: {question}

With "yes", quote the passage of the run that shows it best. With "no", the quote may be empty."""


class Rate(Record):
    suite: str
    runs: int
    yes: int
    unknown: int = Field(description="Runs on which the model gave no answer that held up.")
    rate: float | None = Field(description="Of yes among the answered runs. Every case weighs the same.")
    low: float = Field(description="The 95% interval, over cases. It holds whatever the unknown answers are.")
    high: float


class Answers(Rate):
    question: str
    model: str
    groups: list[FailureGroup] = Field(description="The runs by their answer.")
    before: Rate | None = Field(None, description="The suite that this one is compared with.")
    change: Difference | None = Field(None, description="Over the cases that both suites have, with no unknown answer.")
    members: dict[str, list[str]] = Field(default_factory=dict, exclude_if=not_, description="The runs of each group.")

    def without_members(self) -> "Answers":
        return self.model_copy(update={"members": {}})


class QuestionSpec(StagedReading):
    """The model is shown no grader's verdict, which would sway it."""

    Result = Answers
    kind: Literal["question"] = "question"

    question: str = Field(min_length=1, max_length=4_000)
    suites: list[SuiteRuns] = Field(min_length=1, max_length=2, description="The second is compared with the first.")

    def stages(self) -> Stages[Answers]:
        runs = list({one.run: None for suite in self.suites for one in suite.trials})
        task = _TASK.format(intent=self.machine.intent, question=self.question)
        reading = ReadRuns(machine=self.machine, task=task, runs=runs, answers=[YES, NO], unquoted=[NO])
        read: Readings = yield from result_of("answers", reading)
        readings = read.by_run
        findings = {run: _finding(readings.get(run)) for run in runs}
        *earlier, latest = self.suites
        groups, members = grouped(latest.trials, findings)
        compared = {"before": _rate(earlier[0], findings), "change": self._change(findings)} if earlier else {}
        whole = {"question": self.question, "model": read.model, "groups": groups, "members": members}
        return Answers.model_validate({**dict(_rate(latest, findings)), **whole, **compared})

    def _change(self, findings: Mapping[str, Diagnosis]) -> Difference | None:
        cases = paired(*(suite.trials for suite in self.suites))
        known = [sides for sides in cases if all(findings[one.run].cause != UNKNOWN for side in sides for one in side)]
        return rate_difference(known, {run for run, finding in findings.items() if finding.cause == YES})


def _finding(reading: RunReading | None) -> Diagnosis:
    """A model that saw a run without its middle cannot tell that something did not happen."""
    if not (reading and reading.answer) or (reading.is_shortened and reading.answer == NO):
        return Diagnosis((UNKNOWN,), "")
    return Diagnosis((reading.answer,), reading.quote)


def _rate(suite: SuiteRuns, findings: Mapping[str, Diagnosis]) -> Rate:
    cases = [[findings[one.run].cause for one in own] for own in by_case(suite.trials).values()]
    share = JudgedShare.of([_POINTS.get(answer) for answer in answers] for answers in cases)
    counts = Counter(answer for answers in cases for answer in answers)
    counted = {"runs": counts.total(), "yes": counts[YES], "unknown": counts[UNKNOWN]}
    return Rate(suite=suite.job, rate=share.mean, low=share.low, high=share.high, **counted)
