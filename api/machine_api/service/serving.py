"""A worker runs the live version for an application in any language."""

import threading
from typing import Any

from pydantic import Field

from machine_api.service.endpoints import Deadline, Resource, TimedOut, endpoint
from machine_api.service.jobs import JobRequest, Jobs
from machine_api.service.versions import Versions
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.options import ModelOptions
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import BudgetSpent, MachineError, Unavailable
from machine_core.records.faults import BUDGET_CODES, StopReason
from machine_core.records.money import NANOS_PER_DOLLAR, Amount
from machine_workers.store.ledger import accounts
from machine_workers.store.runs import runs
from machine_workers.store.versions import snapshots

# In a burst, the first requests are then on their way while the later ones wait, and do not all start last.
_submitting = threading.Semaphore(24)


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
        deadline = Deadline(request.timeout)
        with _submitting:
            live = Versions(self.target).live(request.project, request.machine)
            job = self._submit(request, live.manifest)
        self.backend.waiters.wait(job, deadline.left(), only_for_trials=True)
        with self.backend.database.read() as tx:
            run, account = (
                next(runs.of_job(tx, job), None),
                accounts.load(tx, [scope := accounts.job_scope(job)])[scope],
            )
        if run is None or run.stop_reason is None:
            raise self._why_unfinished(job, deadline)
        return LiveReply(
            run=run.id, version=live.number, output=run.output, stop_reason=run.stop_reason, cost=account.spent
        )

    def _submit(self, request: LiveRequest, machine: Manifest) -> str:
        case = Case(id="input", input=request.input, files=request.files, metadata=request.metadata)
        spec = SuiteSpec(kind="run", machine=machine, cases=snapshots.case_set_of([case]), grade=False)
        asked = JobRequest(project=request.project, spec=spec, options=request.options, budget=request.budget)
        return Jobs(self.target).submit_one_case(asked, case)

    def _why_unfinished(self, id: str, deadline: Deadline) -> MachineError:
        jobs = Jobs(self.target)
        if (job := jobs.get(id)).errors:
            return Unavailable(f"The run of job {id} did not end. {' '.join(jobs.result(id).parsed().error_causes)}")
        jobs.cancel(id)  # Nobody would come back for it.
        if job.status in ("running", "done"):
            why = f": {job.waiting}" if job.waiting else ""
            return TimedOut(f"Job {id} did not end within {deadline.seconds:g} s, and was cancelled{why}.")
        kind = BudgetSpent if job.reason_code in BUDGET_CODES else MachineError
        return kind(f"The run of job {id} did not end. {job.reason}")
