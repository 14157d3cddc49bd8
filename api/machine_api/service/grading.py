"""Which stored runs a grading job should take."""

from functools import partial
from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.grading.expected import require_gradable
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.records.ids import Digest
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_workers.store.database.connection import Database
from machine_workers.store.runs import run_choices
from machine_workers.store.runs.run_choices import ChosenRuns
from machine_workers.store.versions import snapshots

_GRADE_THEIR_CASES = ("suite", "matrix", "compare", "propose", "optimize", "evolve", "train")

RunCount = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_JOB)]


class Regrading(Resource):
    @endpoint("GET", "/grading/due", "viewer")
    def due(
        self,
        project: str,
        machine: str,
        snapshot: Digest,
        every: bool = False,
        limit: RunCount = MAX_TRIALS_PER_JOB,
        job: str | None = None,
    ) -> ChosenRuns:
        """The finished runs that this snapshot's rubric has not graded, or with `every` all of them, or a `job`'s."""
        with self.backend.database.read() as tx:
            return run_choices.to_grade(tx, project, machine, snapshot, limit, every=every, job=job)

    @endpoint("GET", "/grading/done", "viewer")
    def done(
        self,
        project: str,
        machine: str,
        snapshot: Digest,
        marked: bool = False,
        limit: RunCount = MAX_TRIALS_PER_JOB,
        criterion: str | None = None,
    ) -> ChosenRuns:
        """The runs that this snapshot's rubric has graded, without echo's.

        `marked` keeps those marked good or bad, as a whole or on `criterion`.
        """
        with self.backend.database.read() as tx:
            return run_choices.to_agree_on(tx, project, machine, snapshot, limit, marked=marked, criterion=criterion)


def require_gradable_cases(database: Database, spec: JobSpec) -> None:
    """Before anything is spent, every expected answer must be one that the job's graders can read."""
    if isinstance(spec, FamilySpec):
        for suite in spec.suites:
            require_gradable_cases(database, suite)
    elif spec.kind in _GRADE_THEIR_CASES and getattr(spec, "grade", True):
        rubric = spec.graded_by if isinstance(spec, SuiteSpec) else spec.manifests[0]
        with database.read() as tx:
            for cases in {one.hash for one in spec.case_sets}:
                require_gradable(rubric, partial(snapshots.each_case, tx, cases))
