"""A worker runs the live version for an application in any language."""

import time
from typing import Any

from pydantic import Field

from machine_api.service.endpoints import Deadline, Resource, TimedOut, endpoint
from machine_api.service.jobs import JobRequest, Jobs
from machine_api.service.machines import Cases, Machines
from machine_api.service.runs import Runs
from machine_api.service.versions import Versions
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import ModelOptions
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import BudgetSpent, MachineError, NotFound, Unavailable
from machine_core.records.faults import BUDGET_CODES, StopReason
from machine_core.records.money import NANOS_PER_DOLLAR, Amount
from machine_workers.store.scheduling.progress import Job

_POLL_SECONDS = 0.05


class LiveRequest(Record):
    project: ProjectName
    machine: MachineName
    input: str = Field(pattern=r"\S")
    files: dict[str, str] = Field(default_factory=dict, description="What its sandbox starts with.")
    metadata: dict[str, Any] = Field(default_factory=dict, description="Stored with the run.")
    timeout: float = Field(120, gt=0, le=840, description="In seconds. After that the run is cancelled.")
    budget: Amount | None = Field(NANOS_PER_DOLLAR, description="In nanodollars. Null lifts the run's own limit.")
    options: ModelOptions = Field(default_factory=ModelOptions)


class LiveReply(Record):
    run: str = Field(description="Its id, for feedback.")
    version: int
    output: str
    stop_reason: StopReason
    cost: Amount


class Serving(Resource):
    @endpoint("POST", "/live-runs", "member", repeatable=False)
    def run(self, request: LiveRequest) -> LiveReply:
        """Run a machine's live version once, and wait for its reply. The run is stored, and is not graded."""
        deadline, runs = Deadline(request.timeout), Runs(self.target)
        live = Versions(self.target).live(request.project, request.machine)
        try:
            job = self._submit(request, live.manifest)
        except NotFound:  # a prune dropped its case just before it had a job
            job = self._submit(request, live.manifest)
        job = self._finished(job, deadline)
        found = runs.find(job=job.job, limit=1).items
        run = runs.get(found[0].id).run if found else None
        if run is None or run.stop_reason is None:
            cause = " ".join(Jobs(self.target).result(job.job).parsed().error_causes)
            raise Unavailable(f"The run of job {job.job} did not end. {cause}")
        return LiveReply(
            run=run.id, version=live.number, output=run.output, stop_reason=run.stop_reason, cost=job.spent
        )

    def _submit(self, request: LiveRequest, machine: Manifest) -> Job:
        case = Case(id="input", input=request.input, files=request.files, metadata=request.metadata)
        cases = Machines(self.target).put_cases(Cases(cases=[case]))
        spec = SuiteSpec(kind="run", machine=machine, cases=cases, grade=False)
        asked = JobRequest(project=request.project, spec=spec, options=request.options, budget=request.budget)
        return Jobs(self.target).submit(asked)

    def _finished(self, job: Job, deadline: Deadline) -> Job:
        jobs = Jobs(self.target)
        while job.status == "running" and deadline.left():
            time.sleep(min(_POLL_SECONDS, deadline.left()))
            job = jobs.get(job.job)
        if job.status == "done":
            return job
        jobs.cancel(job.job)  # nobody would come back for it
        if job.status == "running":
            why = f": {job.waiting}" if job.waiting else ""
            raise TimedOut(f"Job {job.job} did not end within {deadline.seconds:g} s, and was cancelled{why}.")
        kind = BudgetSpent if job.reason_code in BUDGET_CODES else MachineError
        raise kind(f"The run of job {job.job} did not end. {job.reason}")
