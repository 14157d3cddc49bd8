"""One machine. Each call takes its files, or its live version, as they are at that moment."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

from machine_api.client import CaseChoice, JobOptions
from machine_api.improve import gate
from machine_api.improve.evolve import evolve_spec
from machine_api.improve.optimize import optimize_spec
from machine_api.improve.specialize import SpecializeOptions, specialize_spec
from machine_api.improve.train import Method, TrainOptions, train_spec
from machine_api.sdk.cases import Cases, SuiteOptions, split
from machine_api.sdk.exchanges import Exchange, SessionHandle
from machine_api.sdk.jobs import CandidateHandle, JobHandle
from machine_api.sdk.options import Options, job_options
from machine_api.sdk.work import Work, log
from machine_api.service.deadline import Deadline
from machine_api.service.records import Feedback, Mark, Version, every
from machine_api.sessions.session import Session, checked_input
from machine_api.workspace.case_files import own_cases
from machine_api.workspace.regrading import grading_of
from machine_api.workspace.versions import Versioning
from machine_core.definition.loading import Loaded
from machine_core.definition.manifest import Manifest
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.job import Evolved
from machine_core.improve.gate.propose import GateReport
from machine_core.improve.optimize.job import Optimized, Strategy
from machine_core.improve.specialize.job import HOLDOUT_CASES, TRAIN_CASES, Specialized
from machine_core.improve.train.job import TrainReport
from machine_core.improve.train.rl.data import Loss
from machine_core.jobs.report import Report, RunSummary
from machine_core.kinds import AnySpec
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, checked
from machine_core.records.notices import Caution
from machine_core.records.run import Run

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Use:
    """How an application uses a machine."""

    version: int | str | None = None
    timeout: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def deadline(self, timeout: float | None = None) -> Deadline:
        seconds = self.timeout if timeout is None else timeout
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= math.inf):
            raise MachineError(f"timeout is a number of seconds above 0, not {seconds!r}.")
        return Deadline(seconds)


class MachineHandle:
    def __init__(self, work: Work, name: str, options: Options, use: Use | None = None) -> None:
        job_options(options)  # a mistake is told where it was made
        self._work = work
        self._options = options
        self._use = use or Use()
        self.name = name
        self.name = self._load().machine.name

    def _load(self) -> Loaded:
        with self._use.deadline().for_all_calls():
            return self._work.client.load(self.name, self._use.version)

    @property
    def _in_tree(self) -> str:
        """Its name, for work that starts from the working tree."""
        if self._use.version is not None:
            raise MachineError(f"A change to {self.name} starts from the working tree. Load it without `version`.")
        return self.name

    def run(
        self,
        input: str,
        *,
        files: Mapping[str, str] | None = None,
        expected: Any = None,
        grade: bool = False,
        timeout: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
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
        **options: Unpack[Options],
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
        options: Options,
        confirm: Callable[[str], bool] | None = None,
    ) -> SessionHandle:
        with checked():
            files = Run(input="", files=files or {}).files
        with deadline.for_all_calls():
            session = Session(
                self._work.client,
                self.name,
                job_options(self._options, options),
                files=files,
                folder=_path(folder),
                confirm=confirm,
                version=self._use.version,
                metadata={**self._use.metadata, **(metadata or {})},
            )
        return SessionHandle(self._work, session, auto_grade=grade, timeout=self._use.timeout)

    def mark(self, run: Run | str, mark: Literal["good", "bad", "correct"], text: str | None = None) -> Feedback:
        """`text` says why; or, with `correct`, what the reply should have been. The last mark counts."""
        with checked(), self._use.deadline().for_all_calls():
            return self._work.client.service.runs.add_feedback(_id_of(run), Mark(mark=mark, text=text))

    def unmark(self, run: Run | str) -> int:
        """Take back your marks on a run. Gives how many there were."""
        with self._use.deadline().for_all_calls():
            return self._work.client.service.runs.clear_feedback(_id_of(run)).marks

    def grade(self, run: Run | str, **options: Unpack[Options]) -> Scorecard:
        """Grade a stored run by the present rubric. A criterion that could not be graded is in `faults`."""
        client = self._work.client
        stored = client.service.runs.get(_id_of(run)).summary
        if stored.machine != self.name:
            raise MachineError(f"Run {stored.id} is of {stored.machine}, not of {self.name}.")
        spec = grading_of(client, client.upload(self._load()), stored)
        report: Report = self._submit(spec, options).wait()
        if not report.cases:
            raise MachineError(f"Run {stored.id} was not graded. {' '.join(report.error_causes)}")
        return client.service.runs.get(stored.id).scorecards[0]

    def suite(
        self,
        cases: Cases | None = None,
        *,
        trials: int | None = None,
        holdout: bool = False,
        limit: int | None = None,
        **options: Unpack[SuiteOptions],
    ) -> JobHandle[Report]:
        """`cases` is a file, a data frame, or an iterable of inputs, dicts and cases. By default, its own."""
        client, (choice, rest) = self._work.client, split(cases, holdout, limit, options)
        _require_positive(trials=trials, limit=limit)
        with checked():
            spec = client.suite_of(self._load(), choice, trials)
        return self._submit(spec, rest)

    def propose(
        self,
        cases: File | None = None,
        *,
        trials: int | None = None,
        min_z: float = 2.0,
        margin: float = 0,
        early_stop: bool | None = None,
        allow_undo: bool = False,
        **options: Unpack[Options],
    ) -> JobHandle[GateReport]:
        """Put the working tree through the gate on the held-out `cases`, with `model` as its model if that is given."""
        _require_positive(trials=trials)
        client, choice = self._work.client, CaseChoice(_path(cases))
        with checked():
            setup = gate.prepare(
                client, self._in_tree, choice, trials, min_z, early_stop=early_stop, allow_undo=allow_undo
            )
            spec, chosen = gate.proposal(client, setup, job_options(self._options, options), margin)
        return self._start(spec, chosen, setup.notices)

    def optimize(
        self,
        cases: File | None = None,
        *,
        rounds: int = 3,
        strategy: Strategy = "greedy",
        rollouts: int | None = None,
        trials: int | None = None,
        optimizer_model: str | None = None,
        min_z: float = 2.0,
        limit: int | None = None,
        holdout: File | None = None,
        early_stop: bool | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[Optimized]:
        """Have a model rewrite the instructions. No file is written until the job's candidate is committed."""
        _require_positive(trials=trials, limit=limit)
        with checked():
            spec, notices = optimize_spec(
                self._work.client,
                self._in_tree,
                CaseChoice(_path(cases), limit=limit),
                _path(holdout),
                rounds=rounds,
                strategy=strategy,
                rollouts=rollouts,
                trials=trials,
                min_z=min_z,
                early_stop=early_stop,
                optimizer_model=optimizer_model,
            )
        return self._submit(spec, options, notices)

    def evolve(
        self,
        cases: File | None = None,
        *,
        iterations: int = 3,
        candidates: int = 2,
        trials: int | None = None,
        sample: int | None = None,
        patience: int = 2,
        proposer_model: str | None = None,
        rollback_on_regression: bool = False,
        min_z: float = 2.0,
        holdout: File | None = None,
        early_stop: bool | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[Evolved]:
        """Search over the agent loop. No file is written until the job's candidate is committed."""
        _require_positive(trials=trials, sample=sample)
        with checked():
            spec, notices = evolve_spec(
                self._work.client,
                self._in_tree,
                _path(cases),
                _path(holdout),
                iterations=iterations,
                candidates=candidates,
                trials=trials,
                sample=sample,
                patience=patience,
                proposer_model=proposer_model,
                rollback_on_regression=rollback_on_regression,
                min_z=min_z,
                early_stop=early_stop,
            )
        return self._submit(spec, options, notices)

    def train(
        self,
        *,
        method: Method = "supervised",
        trials: int | None = None,
        rank: int | None = None,
        rate: float | None = None,
        samples: int | None = None,
        any_model: bool = False,
        from_parent: str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        steps: int | None = None,
        group_size: int | None = None,
        cases_per_step: int | None = None,
        loss: Loss | None = None,
        from_base: bool = False,
        early_stop: bool | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[TrainReport]:
        """Fine-tune on good runs, or with "rl" on the rubric's score. No file is written until it is committed."""
        _require_positive(trials=trials)
        given: dict[str, Any] = {"rank": rank, "learning_rate": rate, "epochs": epochs, "batch_size": batch_size}
        given |= {"samples": samples, "any_model": any_model, "source": from_parent, "from_base": from_base}
        given |= {"steps": steps, "group_size": group_size, "cases_per_step": cases_per_step, "loss": loss}
        with checked():
            how = TrainOptions.of(method, trials, early_stop, **given)
            spec, notices = train_spec(self._work.client, self._in_tree, how, job_options(self._options, options))
        return self._submit(spec, options, notices)

    def specialize(
        self,
        focus: str,
        *,
        slug: str | None = None,
        author_model: str | None = None,
        train_cases: int | None = None,
        holdout_cases: int | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[Specialized]:
        """Have a model write a child machine with checked cases. No file is written until `write_child()`."""
        _require_positive(train_cases=train_cases, holdout_cases=holdout_cases)
        with checked():
            how = SpecializeOptions(
                focus, slug, author_model, train_cases or TRAIN_CASES, holdout_cases or HOLDOUT_CASES
            )
            spec, chosen = specialize_spec(self._work.client, self._in_tree, how, job_options(self._options, options))
        return self._start(spec, chosen)

    def manifest(self) -> Manifest:
        """Its instructions, model, tools and criteria."""
        return self._load().manifest

    def cases(self, *, holdout: bool = False) -> list[Case]:
        """Its own, which are none if it has no such file."""
        return own_cases(self._work.client.workspace, self.name, held_out=holdout)

    def runs(self, *, imperfect: bool = False) -> Iterator[RunSummary]:
        """Newest first."""
        client = self._work.client
        find = partial(client.service.runs.find, client.workspace.project, self.name, imperfect=imperfect)
        return every(lambda cursor: find(cursor=cursor))

    def versions(self) -> Iterator[Version]:
        """Newest first."""
        return Versioning(self._work.client, self.name).history()

    def candidates(self, *, pending: bool = True) -> list[CandidateHandle]:
        """Those that are pending, or else all, newest first."""
        found = Versioning(self._work.client, self.name).candidates()
        return [CandidateHandle(self._work, one) for one in found if one.status == "pending" or not pending]

    def _submit(self, spec: AnySpec, options: Options, notices: Sequence[str] = ()) -> JobHandle[Any]:
        return self._start(spec, job_options(self._options, options), notices)

    def _start(self, spec: AnySpec, options: JobOptions, notices: Sequence[str] = ()) -> JobHandle[Any]:
        for notice in notices:
            (log.warning if isinstance(notice, Caution) else log.info)(notice)
        with checked():
            job = self._work.client.submit(spec, options).job
        self._work.jobs.add(job)
        return JobHandle(self._work, job, notices)


def _id_of(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else run


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise MachineError(f"{name} must be at least 1, not {count}.")
