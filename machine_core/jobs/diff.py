"""Two suites that have already run, paired case by case."""

from collections.abc import Mapping
from statistics import fmean
from typing import Self

from pydantic import Field

from machine_core.jobs.report import Report
from machine_core.records.base import Record
from machine_core.stats.paired import Paired
from machine_core.stats.permutation import Pair

ALPHA = 0.05


class CaseOutcome(Record):
    input: str = Field("", description="Its beginning.")
    scores: list[float] = Field(min_length=1, description="Of its graded trials.")
    passed: int


class SuiteOutcome(Record):
    """As much of a suite as a diff reads."""

    name: str = Field("", description="Its job's id, or its file's name.")
    setup: dict[str, str] = Field(default_factory=dict, description="What it was run with.")
    cases: dict[str, CaseOutcome]

    @property
    def failed(self) -> set[str]:
        return {id for id, case in self.cases.items() if case.passed < len(case.scores)}

    @classmethod
    def of(cls, report: Report, name: str = "", setup: Mapping[str, str] | None = None) -> Self:
        graded = (case for case in report.cases if case.scores)
        cases = {case.id: CaseOutcome(input=case.input, scores=case.scores, passed=case.passed) for case in graded}
        return cls(name=name, setup=dict(setup or {}), cases=cases)


class Difference(Record):
    """The second less the first, over the cases that both graded."""

    cases: int
    before: float
    after: float
    difference: float
    stderr: float | None
    p_value: float = Field(description="Two-sided.")
    is_significant: bool = Field(description="At 5%.")


class ChangedCase(Record):
    id: str
    before: CaseOutcome
    after: CaseOutcome


class Diff(Record):
    before: str
    after: str
    score: Difference | None = Field(description="Null if no case was graded in both.")
    regressions: list[ChangedCase] = Field(description="Passed every trial before, and none after.")
    fixes: list[ChangedCase] = Field(description="Passed no trial before, and every one after.")
    other_changes: list[ChangedCase] = Field(description="The rest whose mean moved, the largest fall first.")
    only_before: int
    only_after: int
    setup: dict[str, tuple[str | None, str | None]] = Field(description="What else differs.")


def difference(before: SuiteOutcome, after: SuiteOutcome, comparisons: int = 1) -> Difference | None:
    """With Bonferroni's correction for the number of `comparisons`."""
    shared = sorted(before.cases.keys() & after.cases.keys())
    if not shared:
        return None
    paired = Paired([Pair(tuple(before.cases[id].scores), tuple(after.cases[id].scores)) for id in shared])
    p_value = min(1.0, 2 * comparisons * paired.p_value)
    return Difference(
        cases=len(shared),
        before=paired.live_mean,
        after=paired.candidate_mean,
        difference=paired.difference,
        stderr=paired.stderr,
        p_value=p_value,
        is_significant=p_value <= ALPHA,
    )


def diff(before: SuiteOutcome, after: SuiteOutcome) -> Diff:
    shared = [
        ChangedCase(id=id, before=before.cases[id], after=now) for id, now in after.cases.items() if id in before.cases
    ]
    regressions, fixes, others = [], [], []
    for case in shared:
        if _flipped(case.before, case.after):
            regressions.append(case)
        elif _flipped(case.after, case.before):
            fixes.append(case)
        elif abs(_change(case)) > 1e-9:
            others.append(case)
    settings = {name: (before.setup.get(name), after.setup.get(name)) for name in before.setup | after.setup}
    return Diff(
        before=before.name,
        after=after.name,
        score=difference(before, after),
        regressions=regressions,
        fixes=fixes,
        other_changes=sorted(others, key=_change),
        only_before=len(before.cases) - len(shared),
        only_after=len(after.cases) - len(shared),
        setup={name: values for name, values in settings.items() if values[0] != values[1] and before.setup},
    )


def _flipped(passing: CaseOutcome, failing: CaseOutcome) -> bool:
    return passing.passed == len(passing.scores) and not failing.passed


def _change(case: ChangedCase) -> float:
    return fmean(case.after.scores) - fmean(case.before.scores)
