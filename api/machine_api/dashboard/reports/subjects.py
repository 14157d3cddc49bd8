"""These records hold all that a report may show, and nothing that it may not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from machine_api.dashboard.parts import FileChange
from machine_api.service.records import Job
from machine_api.verdicts import Conclusion, failures_of
from machine_core.jobs.diff import Diff
from machine_core.jobs.failures import Failures
from machine_core.jobs.matrix import MatrixReport
from machine_core.jobs.preference import Preference
from machine_core.jobs.report import Report, RunSummary, Spread
from machine_core.stats.gate import Decision


class ShownRun(NamedTuple):
    summary: RunSummary
    texts: Mapping[str, str]  # by label, such as the input and the reply
    reasons: Mapping[str, tuple[float, str]]  # each criterion's score, with the grader's reason


@dataclass(frozen=True, kw_only=True)
class Subject:
    kind: str
    title: str
    about: Sequence[str]
    verdict: Conclusion
    notices: Sequence[str] = ()
    shortfalls: Sequence[str] = ()
    jobs: Sequence[Job] = ()
    causes: Mapping[str, Report] = field(default_factory=dict)  # by the suite's name, if there are several
    runs: Sequence[ShownRun] = ()
    runs_of: str = ""
    is_held_out: bool = False

    @property
    def failures(self) -> dict[str, Failures]:
        return {name: found for name, report in self.causes.items() if (found := failures_of(report))}


@dataclass(frozen=True, kw_only=True)
class DiffSubject(Subject):
    kind: str = "diff"
    diff: Diff
    sides: Mapping[str, tuple[Job, Report]]  # It lacks a side that was read from a file.
    has_scores: bool
    preference: Preference | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteSubject(Subject):
    kind: str = "suite"
    report: Report
    facts: Sequence[tuple[str, str]]
    spread: Spread
    baseline: DiffSubject | None = None


@dataclass(frozen=True, kw_only=True)
class FamilySubject(Subject):
    kind: str = "family"
    suites: Sequence[tuple[Job, Report]]


@dataclass(frozen=True, kw_only=True)
class MatrixSubject(Subject):
    kind: str = "matrix"
    table: MatrixReport


@dataclass(frozen=True, kw_only=True)
class GateSubject(Subject):
    kind: str = "gate"
    decision: Decision | None
    sides: Mapping[str, tuple[Job, Report]]
    names: tuple[str, str]
    changes: Sequence[FileChange] = ()
    other_files: Sequence[str] = ()
