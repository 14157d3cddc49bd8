"""A handle stands for one machine. Each call takes its files, or its live version, as they are at that moment."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from machine_api.operations.cases import CasesFromRuns, CheckCases, DraftCases
from machine_api.operations.converse import Converse
from machine_api.operations.evolve import Evolve, ShowArchive
from machine_api.operations.gate import Compare, Propose
from machine_api.operations.grading import Agree, GradeRun, Regrade
from machine_api.operations.matrix import RunMatrix
from machine_api.operations.optimize import Optimize
from machine_api.operations.runs import FindRuns
from machine_api.operations.specialize import Specialize
from machine_api.operations.suite import RunSuite
from machine_api.operations.train import Export, Train
from machine_api.options import JobOptions, Options, QueueOptions, request_of
from machine_api.sdk.exchanges import Exchange, SessionHandle
from machine_api.sdk.jobs import CandidateHandle
from machine_api.sdk.methods import Performer, Starts, job_method, method
from machine_api.sdk.work import Work
from machine_api.service.endpoints import Deadline
from machine_api.service.records import Feedback, Mark, Version
from machine_api.sessions.session import Session, checked_input
from machine_api.workspace.case_files import own_cases
from machine_api.workspace.versions import Versioning
from machine_core.definition.loading import Loaded
from machine_core.definition.manifest import Manifest
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.job import Evolved
from machine_core.improve.gate.compare import Comparison
from machine_core.improve.gate.propose import GateReport
from machine_core.improve.optimize.job import Optimized
from machine_core.improve.specialize.case_writing import Drafted
from machine_core.improve.specialize.job import Specialized
from machine_core.improve.train.job import TrainReport
from machine_core.jobs.check_cases import CaseCheckReport
from machine_core.jobs.grade import AgreementReport
from machine_core.jobs.matrix import MatrixReport
from machine_core.jobs.report import Report
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, checked
from machine_core.records.run import Run

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Use:
    """This says how an application uses a machine."""

    version: int | str | None = None
    timeout: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def deadline(self, timeout: float | None = None) -> Deadline:
        seconds = self.timeout if timeout is None else timeout
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= math.inf):
            raise MachineError(f"timeout is a number of seconds above 0, not {seconds!r}.")
        return Deadline(seconds)


class MachineHandle(Performer):
    suite: Starts[Report] = job_method(RunSuite, "cases")
    matrix: Starts[MatrixReport] = job_method(RunMatrix, "cases")
    compare: Starts[Comparison] = job_method(Compare, "cases")
    propose: Starts[GateReport] = job_method(Propose, "cases")
    optimize: Starts[Optimized] = job_method(Optimize, "cases")
    evolve: Starts[Evolved] = job_method(Evolve, "cases")
    train: Starts[TrainReport] = job_method(Train, "cases")
    specialize: Starts[Specialized] = job_method(Specialize, "focus")
    check_cases: Starts[CaseCheckReport] = job_method(CheckCases, "cases")
    draft_cases: Starts[Drafted] = job_method(DraftCases)
    regrade: Starts[Report] = job_method(Regrade)
    agree: Starts[AgreementReport] = job_method(Agree, "criterion")
    converse = method(Converse, "case")
    cases_from_runs = method(CasesFromRuns)
    export = method(Export, "out")
    archive = method(ShowArchive, "revision")
    runs = method(FindRuns)

    def __init__(self, work: Work, name: str, options: dict[str, Any], use: Use) -> None:
        request_of(JobOptions, options)  # A mistake is told where it was made.
        self._work = work
        self._options = options
        self._use = use
        self.name = name
        self.name = self._load().machine.name

    def _load(self) -> Loaded:
        with self._use.deadline().for_all_calls():
            return self._work.client.load(self.name, self._use.version)

    def _perform(self, model: type[Options], given: Mapping[str, Any]) -> Any:
        stored = {"version": self._use.version} if "version" in model.model_fields else {}
        if self._use.version is not None and not stored and issubclass(model, QueueOptions):
            raise MachineError(f"A change to {self.name} starts from the working tree. Load it without `version`.")
        return super()._perform(model, {**stored, **given, "name": self.name})

    def run(
        self,
        input: str,
        *,
        files: Mapping[str, str] | None = None,
        expected: Any = None,
        grade: bool = False,
        timeout: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Exchange:
        """Start one run, in a fresh sandbox that holds `files`. `metadata` is added to the handle's."""
        input, deadline = checked_input(input), self._use.deadline(timeout)
        return self._open(files, None, grade, metadata, deadline, options)._run_once(input, expected, deadline)

    def session(
        self,
        *,
        files: Mapping[str, str] | None = None,
        folder: File | None = None,
        auto_grade: bool = False,
        confirm: Callable[[str], bool] | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> SessionHandle:
        """Tools work in a sandbox that starts as `files`, or else in `folder`, which they change in place.

        It keeps the version that it starts with. `confirm` puts a question to a person, and without it each gets a no.
        """
        return self._open(files, folder, auto_grade, metadata, self._use.deadline(), options, confirm)

    def _open(
        self,
        files: Mapping[str, str] | None,
        folder: File | None,
        grade: bool,
        metadata: Mapping[str, Any] | None,
        deadline: Deadline,
        options: dict[str, Any],
        confirm: Callable[[str], bool] | None = None,
    ) -> SessionHandle:
        with checked():
            files = Run(input="", files=files or {}).files
        with deadline.for_all_calls():
            session = Session(
                self._work.client,
                self.name,
                self._request(JobOptions, options),
                files=files,
                folder=None if folder is None else Path(folder),
                confirm=confirm,
                version=self._use.version,
                metadata={**self._use.metadata, **(metadata or {})},
            )
        return SessionHandle(self._work, session, auto_grade=grade, timeout=self._use.timeout)

    def mark(self, run: Run | str, mark: Literal["good", "bad", "correct"], text: str | None = None) -> Feedback:
        """`text` says why; or, with `correct`, what the reply should have been. The last mark counts."""
        with checked(), self._use.deadline().for_all_calls():
            return self._work.client.service.runs.add_feedback(_id_of(run), Mark(mark=mark, text=text))

    def unmark(self, run: Run | str, *, everyone: bool = False) -> int:
        """Take back your marks on a run. Return how many there were."""
        with self._use.deadline().for_all_calls():
            return self._work.client.service.runs.clear_feedback(_id_of(run), everyone).marks

    def grade(self, run: Run | str, **options: Any) -> Scorecard:
        """Grade a stored run by the present rubric. A criterion that could not be graded is in `faults`."""
        report: Report = self._perform(GradeRun, {**options, "run": _id_of(run)}).wait()
        if not report.cases:
            raise MachineError(f"Run {_id_of(run)} was not graded. {' '.join(report.error_causes)}")
        return self._work.client.service.runs.get(_id_of(run)).scorecards[0]

    def manifest(self) -> Manifest:
        """Give its instructions, model, tools and criteria."""
        return self._load().manifest

    def cases(self, *, holdout: bool = False) -> list[Case]:
        """Give its own cases, which are none if it has no such file."""
        return own_cases(self._work.client.workspace, self.name, held_out=holdout)

    def versions(self) -> Iterator[Version]:
        """List them newest first."""
        return Versioning(self._work.client, self.name).history()

    def candidates(self, *, pending: bool = True) -> list[CandidateHandle]:
        """List those that are pending, or else all, newest first."""
        found = Versioning(self._work.client, self.name).candidates()
        return [CandidateHandle(self._work, one) for one in found if one.status == "pending" or not pending]


def _id_of(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else run
