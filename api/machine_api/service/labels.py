"""These operations draw a suite's runs at random, take people's labels on them, and give the corrected scores."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.manifest import Manifest
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError, NotFound
from machine_core.records.text import excerpt
from machine_core.stats.correction import CorrectedScore
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import draws, labels, runs, sides
from machine_workers.store.runs.draws import Label as Label
from machine_workers.store.runs.draws import LabelsTaken as LabelsTaken
from machine_workers.store.runs.labels import SampleKey
from machine_workers.store.runs.runs import RunFilter
from machine_workers.store.scheduling import jobs, progress

MOST_LABELS = 5_000  # at a time, since they are stored under the writers' lock
USUAL_DRAW = 50

LabelCount = Annotated[int, Field(ge=1, le=MOST_LABELS, description="Draw this many more runs.")]


class JobRubric(Record):
    job: str
    machine: Manifest = Field(description="Whose rubric it is.")
    criteria: dict[str, str] = Field(description="Their descriptions. An Inspect task's scores have none.")

    def chosen(self, criterion: str | None) -> str:
        """It may be left out where there is only one."""
        known = ", ".join(self.criteria) or "none"
        if criterion is None and len(self.criteria) != 1:
            raise MachineError(f"Name one of the criteria of job {self.job}: {known}.")
        if criterion is not None and criterion not in self.criteria:
            raise NotFound(f"Job {self.job} has no criterion {excerpt(criterion)!r}, only: {known}.")
        return next(iter(self.criteria)) if criterion is None else criterion


class Draw(Record):
    criterion: str = Field(max_length=1000)
    count: LabelCount


class LabelSheet(Record):
    labels: list[Label] = Field(max_length=MOST_LABELS)


class Labels(Resource):
    @endpoint("GET", "/jobs/{job}/corrected", "viewer")
    def corrected(self, job: str) -> dict[str, CorrectedScore]:
        """Give the score that people would have given a suite, on each criterion whose random sample has labels."""
        with self.backend.database.read() as tx:
            return labels.corrected_scores(tx, _suite(tx, job)[0])

    @endpoint("GET", "/jobs/{job}/rubric", "viewer")
    def rubric(self, job: str) -> JobRubric:
        """Give the criteria of a suite, with any that its runs have been graded on since."""
        with self.backend.database.read() as tx:
            job, spec = _suite(tx, job)
            latest = runs.find(tx, RunFilter(job=job, status="graded"), None, 1).items
            regrades = [jobs.spec_of(tx, grader) for run in latest for grader in runs.graded_in(tx, run.id)]
        own, added = spec.graded_by, [one.machine.criteria for one in regrades if isinstance(one, GradeSpec)]
        known = own.criteria | {name: one for more in added for name, one in more.items() if name not in own.criteria}
        criteria = {name: one.description for name, one in known.items()}
        criteria |= {name: "" for run in latest for name in (*run.scores, *run.unscaled) if name not in criteria}
        return JobRubric(job=job, machine=own.model_copy(update={"criteria": known}), criteria=criteria)

    @endpoint("POST", "/jobs/{job}/draws", "member", repeatable=False)
    def draw(self, job: str, request: Draw) -> list[str]:
        """Add runs to a finished suite's random sample, and list them. There are none once every case is drawn."""
        with self.backend.database.read() as tx:
            sample = sample_of(tx, job, request.criterion)
            for suite in (progress.find_row(tx, suite) for suite in sample.suites):
                if suite.status != "done":
                    remedy = "watch" if suite.status == "running" else "resume"
                    raise Conflict(
                        f"Job {suite.id} has not finished, and the runs that end first are no random sample. "
                        f"Finish it first: machine {remedy} {suite.root}"
                    )
        draws.enter_cases(self.backend.database, sample)
        with self.backend.database.write() as tx:
            return draws.draw(tx, sample, request.count)

    @endpoint("GET", "/jobs/{job}/unlabelled", "viewer")
    def unlabelled(self, job: str, criterion: str) -> list[str]:
        """List the drawn runs that have no label, in the order of the draw."""
        with self.backend.database.read() as tx:
            return [run.run for run in labels.drawn(tx, sample_of(tx, job, criterion)) if not run.labels]

    @endpoint("PUT", "/labels", "member")
    def put(self, sheet: LabelSheet) -> LabelsTaken:
        """Store your labels on drawn runs, all or none. Each replaces your earlier review of its run and criterion."""
        with self.backend.database.write() as tx:
            return draws.take(tx, self.member.name, sheet.labels)


def sample_of(tx: Transaction, job: str, criterion: str) -> SampleKey:
    return SampleKey(sides.suites(tx, _suite(tx, job)[0]), criterion)


def _suite(tx: Transaction, typed_id: str) -> tuple[str, SuiteSpec]:
    row = progress.find_row(tx, typed_id)
    if row.kind != "suite":
        raise progress.no_suite(row.id, row.kind)
    spec = jobs.spec_of(tx, row.id)
    assert isinstance(spec, SuiteSpec)
    return row.id, spec
