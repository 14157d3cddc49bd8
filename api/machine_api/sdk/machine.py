"""One machine. Each call takes its files as they are at that moment."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from machine_api.client import CaseChoice, JobOptions
from machine_api.improve.evolve import evolve_spec
from machine_api.improve.optimize import optimize_spec
from machine_api.improve.specialize import SpecializeOptions, specialize_spec
from machine_api.improve.train import TrainOptions, train_spec
from machine_api.sdk.exchanges import Exchange, SessionHandle
from machine_api.sdk.jobs import CandidateHandle, JobHandle
from machine_api.sdk.options import Options, checked, job_options
from machine_api.sdk.work import Work, log
from machine_api.service.records import Version, every
from machine_api.sessions.session import Session, checked_input
from machine_api.workspace.versions import Versioning
from machine_core.cases.reading import parse_cases
from machine_core.definition.manifest import Manifest
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.job import Evolved
from machine_core.improve.optimize.job import Optimized
from machine_core.improve.specialize.job import HOLDOUT_CASES, TRAIN_CASES, Specialized
from machine_core.improve.train.finetune import Hyperparameters
from machine_core.improve.train.job import TrainReport
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.suite import SuiteSpec
from machine_core.kinds import AnySpec
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.notices import Caution
from machine_core.records.run import Run

File = str | os.PathLike[str]

_LORA = Hyperparameters()


class MachineHandle:
    def __init__(self, work: Work, name: str, options: Options) -> None:
        job_options(options)  # a mistake is told where it was made
        self._work = work
        self._options = options
        self.name = work.client.workspace.load(name).machine.name

    def run(
        self,
        input: str,
        *,
        files: Mapping[str, str] | None = None,
        expected: Any = None,
        grade: bool = False,
        **options: Unpack[Options],
    ) -> Exchange:
        """Start one run, in a fresh sandbox that holds `files`."""
        input = checked_input(input)
        return self.session(files=files, auto_grade=grade, **options)._run_once(input, expected)

    def session(
        self,
        *,
        files: Mapping[str, str] | None = None,
        folder: File | None = None,
        auto_grade: bool = False,
        **options: Unpack[Options],
    ) -> SessionHandle:
        """Tools work in a sandbox that starts as `files`, or else in `folder`, which they change in place."""
        with checked():
            files = Run(input="", files=files or {}).files
        chosen = job_options(self._options, options)
        session = Session(self._work.client, self.name, chosen, files=files, folder=_path(folder))
        return SessionHandle(self._work, session, auto_grade=auto_grade)

    def grade(self, run: Run | str, **options: Unpack[Options]) -> Scorecard:
        """Grade a stored run by the present rubric. A criterion that could not be graded is in `faults`."""
        client = self._work.client
        stored = client.service.runs.get(run.id if isinstance(run, Run) else run).summary
        if stored.machine != self.name:
            raise MachineError(f"Run {stored.id} is of {stored.machine}, not of {self.name}.")
        spec = GradeSpec(machine=client.upload(client.workspace.load(self.name)), runs=[stored.id])
        report: Report = self._submit(spec, options).wait()
        if not report.cases:
            raise MachineError(f"Run {stored.id} was not graded. {' '.join(report.error_causes)}")
        return client.service.runs.get(stored.id).scorecards[0]

    def suite(
        self,
        cases: File | Sequence[str | Case | Mapping[str, Any]] | None = None,
        *,
        trials: int | None = None,
        holdout: bool = False,
        limit: int | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[Report]:
        """`cases` is a file, or a list of inputs, dicts and cases. By default, the machine's own."""
        client = self._work.client
        _require_positive(trials=trials, limit=limit)
        with checked():
            if cases is None or isinstance(cases, str | os.PathLike):
                return self._submit(
                    client.suite_spec(self.name, CaseChoice(_path(cases), holdout, limit), trials), options
                )
            spec = SuiteSpec(
                machine=client.upload(client.workspace.load(self.name)),
                cases=client.upload_cases(parse_cases(cases)[:limit], held_out=holdout),
                trials=trials or client.workspace.config.defaults.trials,
            )
        return self._submit(spec, options)

    def optimize(
        self,
        cases: File | None = None,
        *,
        rounds: int = 3,
        trials: int | None = None,
        optimizer_model: str | None = None,
        min_z: float = 2.0,
        limit: int | None = None,
        holdout: File | None = None,
        **options: Unpack[Options],
    ) -> JobHandle[Optimized]:
        """Have a model rewrite the instructions. No file is written until the job's candidate is committed."""
        _require_positive(trials=trials, limit=limit)
        with checked():
            spec, notices = optimize_spec(
                self._work.client,
                self.name,
                CaseChoice(_path(cases), limit=limit),
                _path(holdout),
                rounds=rounds,
                trials=trials,
                min_z=min_z,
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
        **options: Unpack[Options],
    ) -> JobHandle[Evolved]:
        """Search over the agent loop. No file is written until the job's candidate is committed."""
        _require_positive(trials=trials, sample=sample)
        with checked():
            spec, notices = evolve_spec(
                self._work.client,
                self.name,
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
            )
        return self._submit(spec, options, notices)

    def train(
        self,
        *,
        samples: int = TrainOptions.samples,
        trials: int | None = None,
        any_model: bool = False,
        from_parent: str | None = None,
        epochs: int = _LORA.epochs,
        rank: int = _LORA.rank,
        rate: float = _LORA.learning_rate,
        batch_size: int = _LORA.batch_size,
        **options: Unpack[Options],
    ) -> JobHandle[TrainReport]:
        """Fine-tune on good runs. No file is written until the job's candidate is committed."""
        _require_positive(trials=trials)
        with checked():
            lora = Hyperparameters(epochs=epochs, rank=rank, learning_rate=rate, batch_size=batch_size)
            how = TrainOptions(samples, trials, any_model, from_parent, lora)
            spec, notices = train_spec(self._work.client, self.name, how, job_options(self._options, options))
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
            spec, chosen = specialize_spec(self._work.client, self.name, how, job_options(self._options, options))
        return self._start(spec, chosen)

    def manifest(self) -> Manifest:
        """Its instructions, model, tools and criteria."""
        return self._work.client.workspace.load(self.name).manifest

    def cases(self, *, holdout: bool = False) -> list[Case]:
        """Its own, which are none if it has no such file."""
        workspace = self._work.client.workspace
        return workspace.cases(self.name, held_out=holdout) if workspace.case_file(self.name, held_out=holdout) else []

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


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise MachineError(f"{name} must be at least 1, not {count}.")
