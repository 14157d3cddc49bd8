"""Which stored runs a grading job should take."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.records.ids import Digest
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_workers.store.runs import run_choices
from machine_workers.store.runs.run_choices import ChosenRuns

RunCount = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_JOB)]


class Regrading(Resource):
    @endpoint("GET", "/grading/due", "viewer")
    def due(
        self, project: str, machine: str, snapshot: Digest, every: bool = False, limit: RunCount = MAX_TRIALS_PER_JOB
    ) -> ChosenRuns:
        """The finished runs that this snapshot's rubric has not graded, or with `every` all of them."""
        with self.backend.database.read() as tx:
            return run_choices.to_grade(tx, project, machine, snapshot, limit, every=every)

    @endpoint("GET", "/grading/done", "viewer")
    def done(
        self, project: str, machine: str, snapshot: Digest, marked: bool = False, limit: RunCount = MAX_TRIALS_PER_JOB
    ) -> ChosenRuns:
        """The runs that this snapshot's rubric has graded, without echo's. `marked` keeps those marked good or bad."""
        with self.backend.database.read() as tx:
            return run_choices.to_agree_on(tx, project, machine, snapshot, limit, marked=marked)
