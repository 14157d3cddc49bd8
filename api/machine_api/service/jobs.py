"""These operations forecast, submit, watch, halt and resume jobs."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field
from sqlalchemy.exc import IntegrityError

from machine_api.service.batching import require_can_wait, stop_batches
from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.forecasts import Forecast, forecast
from machine_api.service.pricing import choose_routing, require_callable
from machine_core.agents.harnesses import usual_concurrency
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.grading.expected import require_clear_choices
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import CaseResult, Report
from machine_core.jobs.spec import JobInfo, JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteChecks, SuiteSpec
from machine_core.kinds import AnySpec, spec_class
from machine_core.models.options import ModelOptions
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import Case, CorrectedSets
from machine_core.records.errors import Conflict, MachineError
from machine_core.records.limits import MAX_CASES, MAX_CONCURRENCY, MAX_PROCESSES
from machine_core.records.money import NANOS_PER_DOLLAR, Amount
from machine_core.records.savings import ReusePlan
from machine_workers.runtime.open_files import require_open_files
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Cursor, Page, PageSize
from machine_workers.store.database.states import JobStatus
from machine_workers.store.ledger import accounts
from machine_workers.store.runs import labels
from machine_workers.store.runs.copies import MatchedRuns
from machine_workers.store.scheduling import jobs, new_jobs, progress, reports, results, workers
from machine_workers.store.scheduling.jobs import JobSettings
from machine_workers.store.scheduling.new_jobs import Submission
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.versions import snapshots

if TYPE_CHECKING:
    from machine_workers.store.scheduling.reuse_plans import Planner

EMBEDDED_CONCURRENCY = 64

Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY, description="Run at most this many trials at once.")]
Processes = Annotated[int, Field(ge=0, le=MAX_PROCESSES, description="Only an embedded job heeds this.")]
Priority = Literal["low", "normal", "high"]

_RANKS: dict[Priority, int] = {"low": -1, "normal": 0, "high": 1}
_SINGLE_RUN = 2  # someone is waiting for it, and it holds nobody up


class JobRequest(Record):
    project: ProjectName
    spec: AnySpec
    options: ModelOptions = Field(default_factory=ModelOptions)
    budget: Amount | None = Field(NANOS_PER_DOLLAR, description="In nanodollars. Null lifts the job's own limit.")
    concurrency: Concurrency | None = None
    processes: Processes | None = None
    priority: Priority | None = None
    label: ProjectName | None = Field(None, description="A name of your own, for lists of jobs.")
    idempotency_key: str | None = Field(
        None, min_length=1, max_length=200, description="Submitting again with the same key gives the same job."
    )
    reuse: str | None = Field(None, min_length=1, description="For a suite or a matrix: the job whose runs it takes.")
    chosen_by: str | None = Field(None, description="The job whose scores chose the cases. Its runs are not reused.")


class ResumeRequest(Record):
    """What is left out stays as it was."""

    budget: Amount | Literal["none"] | None = Field(None, description="The new total, with what is already spent.")
    concurrency: Concurrency | None = None
    processes: Processes | None = None
    priority: Priority | None = None
    options: ModelOptions = Field(default_factory=ModelOptions, description="Only the address and prices may change.")
    rubric: Manifest | None = Field(None, description="Grade all of a suite's runs again, by this snapshot's rubric.")
    corrected: CorrectedSets = Field(default_factory=dict, description="With `rubric`: the cases to grade against.")


class JobResult(Record):
    kind: str
    result: dict[str, Any] | None

    def parsed(self) -> Any:
        return self.result and spec_class(self.kind).Result.model_validate(self.result)


def _require_clear_choices(tx: Transaction, spec: JobSpec) -> None:
    """Check each set of cases once, against the rubric that will grade it."""
    if isinstance(spec, FamilySpec):
        for suite in spec.suites:
            _require_clear_choices(tx, suite)
    elif spec.manifests and getattr(spec, "grade", True):
        rubric = spec.graded_by if isinstance(spec, SuiteSpec) else spec.manifests[0]
        # A search first tries a single case of a larger set, which alone may not tell how the choices are named.
        larger = [one for one in spec.case_sets if one.size > 1]
        for cases in dict.fromkeys(one.hash for one in larger or spec.case_sets):
            require_clear_choices(rubric, partial(snapshots.each_case, tx, cases))


class Jobs(Resource):
    @endpoint("POST", "/jobs", "member")
    def submit(self, request: JobRequest) -> Job:
        """Start a job of any kind. Upload its snapshots and cases first."""
        if earlier := self._submitted_before(request):
            return self.get(earlier)
        self._require_open_files(request.spec, (job_settings := self._job_settings(request)).concurrency)
        with self.backend.database.read() as tx:
            snapshots.require_uploaded(tx, request.spec)
            _require_clear_choices(tx, request.spec)
            require_can_wait(tx, request.spec, job_settings.routing)
            self._require_payable(tx, request, job_settings)
            match = self._match(tx, request, job_settings)
        try:
            with (
                self.backend.handing_over(request.processes) as runner,
                self.backend.database.write(locked=False) as tx,
            ):
                job_settings = replace(job_settings, runner=runner)
                job = new_jobs.submit(tx, request.spec, job_settings, request.budget, request.idempotency_key, match)
                if caution := request.spec.caution(job_settings.routing, self.backend.usual):
                    jobs.set_headline(tx, job, None, caution)
        except IntegrityError:  # the same request, arriving twice at once
            if not (job := self._submitted_before(request) or ""):
                raise
        return self.get(job)

    def _match(self, tx: Transaction, request: JobRequest, job_settings: JobSettings) -> MatchedRuns | None:
        if not request.reuse:
            return None
        return self._planner(tx, request, job_settings).match(request.reuse)

    def _planner(self, tx: Transaction, request: JobRequest, job_settings: JobSettings) -> "Planner":
        from machine_api.service.reuse import planner_for

        return planner_for(self.backend, tx, request.spec, job_settings, request.chosen_by)

    @endpoint("POST", "/reuse-plans", "member")
    def reuse_plan(self, request: JobRequest) -> ReusePlan | None:
        """Say which runs a job would reuse. Without `reuse`, give the plan for a recent job that would save money."""
        job_settings = self._job_settings(request)
        with self.backend.database.read() as tx:
            if match := self._match(tx, request, job_settings):
                return match.plan
            is_free = all(route.is_free for route in request.spec.routes(job_settings.routing))
            return None if is_free else self._planner(tx, request, job_settings).best_of_recent()

    def _submitted_before(self, request: JobRequest) -> str | None:
        with self.backend.database.read() as tx:
            earlier = request.idempotency_key and jobs.with_key(tx, self.member.name, request.idempotency_key)
            if not earlier:
                return None
            is_same = earlier.digest == request.spec.digest or request.spec.asks_the_same_as(
                jobs.spec_of(tx, earlier.id)
            )
        if not is_same:
            raise Conflict(f"That idempotency key was used for another job, {earlier.id}. Use a new key.")
        return str(earlier.id)

    def _job_settings(self, request: JobRequest) -> JobSettings:
        routing = choose_routing(self, request.options, request.spec.routes)
        most = EMBEDDED_CONCURRENCY if self.backend.embedded else MAX_CONCURRENCY
        usual = usual_concurrency(request.spec.routes(routing), request.spec.manifests)
        concurrency = request.concurrency or usual or most
        is_single = (fan_out := request.spec.fan_out) is not None and fan_out.size == 1 and request.priority != "low"
        priority = _SINGLE_RUN if is_single else _RANKS[request.priority or "normal"]
        return JobSettings(
            request.project, self.member.name, routing, concurrency, None, request.label, priority=priority
        )

    def _require_payable(self, tx: Transaction, request: JobRequest, job_settings: JobSettings) -> None:
        above = accounts.above_a_new_job(tx, self.member.name, request.budget)
        require_callable(self, request.spec.routes(job_settings.routing), above)

    def submit_one_case(self, request: JobRequest, case: Case) -> str:
        """Store the case with its job, in one commit with all the other requests of this moment."""
        job_settings = self._job_settings(request)
        with self.backend.database.read() as tx:
            self._require_payable(tx, request, job_settings)
        with self.backend.handing_over() as runner:
            submission = Submission(request.spec, replace(job_settings, runner=runner), request.budget)
            return self.backend.host.writer.call(new_jobs.submit_with_cases, (submission, case))

    def _require_open_files(self, spec: JobSpec, concurrency: int) -> None:
        if self.backend.embedded:
            require_open_files(min(concurrency, spec.fan_out.size if spec.fan_out else concurrency), "--concurrency")

    @endpoint("POST", "/forecasts", "member")
    def forecast(self, request: JobRequest) -> Forecast:
        """Say what a suite would cost and how long it would take, from earlier runs. Nothing is started."""
        job_settings = self._job_settings(request)
        with self.backend.database.read() as tx:
            require_can_wait(tx, request.spec, job_settings.routing)
            match = self._match(tx, request, job_settings)
            return forecast(tx, request.spec, job_settings, match.plan if match else None)

    @endpoint("GET", "/jobs", "viewer")
    def find(
        self,
        project: str | None = None,
        machine: str | None = None,
        member: str | None = None,
        status: JobStatus | None = None,
        parent: str | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> Page[Job]:
        """List the jobs that people submitted, or the children of `parent`, newest first."""
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            wanted = {"project": project, "machine": machine, "member": member, "status": status}
            return progress.find(tx, cursor or 0, limit, parent=parent, **wanted)

    @endpoint("GET", "/jobs/{job}", "viewer")
    def get(self, job: str, wait: Annotated[float, Field(ge=0, le=5)] = 0) -> Job:
        """Give one job, by its id or the start of it. With `wait`, first give it so many seconds to stop running."""
        if wait:
            with self.backend.database.read() as tx:
                row = progress.find_row(tx, job)
            if row.status == "running":
                self.backend.waiters.wait(row.id, wait)
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            return progress.get(tx, job)

    @endpoint("GET", "/jobs/{job}/result", "viewer")
    def result(self, job: str, paged: bool = False) -> JobResult:
        """Give what the job ended with. An unfinished suite gives its report so far.

        With `paged`, a large suite's report holds only its first cases, and `/jobs/{job}/cases` has the others.
        """
        with self.backend.database.read() as tx:
            row = progress.find_row(tx, job)
            result = results.stored_as_data(tx, row.id)
            info = None if result else results.job_info(tx, row.id)
            if result and not paged and spec_class(row.kind).Result is Report:
                result["cases"] += results.later_cases(tx, row.id)
            corrected = labels.corrected_scores(tx, row.id) if row.kind == "suite" else {}
        if info and isinstance(info.spec, SuiteSpec | GradeSpec):
            result = reports.so_far(self.backend.database, info, info.spec).model_dump(mode="json")
        if result and corrected:
            result["corrected"] = {name: score.model_dump() for name, score in corrected.items()}
        return JobResult(kind=row.kind, result=result)

    @endpoint("GET", "/jobs/{job}/cases", "viewer")
    def later_cases(self, job: str, cursor: Cursor | None = None) -> Page[CaseResult]:
        """List the cases that a `paged` result leaves out."""
        with self.backend.database.read() as tx:
            row, number = progress.find_row(tx, job), min(cursor or 1, MAX_CASES)
            cases = results.page_of_cases(tx, row.id, number) if row.status == "done" else []
        return Page(items=[CaseResult(**case) for case in cases], next=number + 1 if cases else None)

    @endpoint("GET", "/jobs/{job}/checks", "viewer")
    def checks(self, job: str) -> SuiteChecks:
        """Give what a suite's result is held to. The client that follows the job applies these."""
        with self.backend.database.read() as tx:
            spec = results.job_info(tx, progress.find_row(tx, job).id).spec
        return getattr(spec, "checks", None) or SuiteChecks()

    @endpoint("POST", "/jobs/{job}/pause", "member")
    def pause(self, job: str) -> Job:
        """Make no new calls until it is resumed."""
        return self._halt(job, "paused")

    @endpoint("POST", "/jobs/{job}/cancel", "member")
    def cancel(self, job: str) -> Job:
        """Make no new calls. Those in flight are paid for, so their replies are kept."""
        cancelled = self._halt(job, "cancelled")
        if self.backend.embedded and cancelled.batches:
            stop_batches(self.backend, cancelled.job)
        return cancelled

    def _halt(self, job: str, status: JobStatus) -> Job:
        with self.backend.database.write() as tx:
            root = self._own_root(tx, job)
            jobs.halt(tx, root.id, status, f"{status.capitalize()} by {self.member.name}.", "requested")
            if status == "paused":
                jobs.keep_paused(tx, root.id, self.member.name)
        return self.get(root.id)

    @endpoint("POST", "/jobs/{job}/resume", "member")
    def resume(self, job: str, request: ResumeRequest) -> Job:
        """Go on with whatever is unfinished, and retry what errored. No finished run is made again."""
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            info = results.job_info(tx, self._own_root(tx, job).id)
        routing = self._rerouted(info, request.options)
        if request.rubric:
            info = replace(info, spec=_with_rubric(info.spec, request.rubric, request.corrected))
            options = routing.as_options()
            repriced = choose_routing(self, request.options.over(options), info.spec.routes)
            routing = repriced.model_copy(update={"prices": {**repriced.prices, **routing.prices}})
        with self.backend.handing_over(request.processes) as runner, self.backend.database.write() as tx:
            root = jobs.get(tx, info.id)
            self._require_open_files(info.spec, request.concurrency or root.concurrency)
            if request.rubric:
                if not progress.get(tx, root.id).at_rest:
                    raise Conflict(f"Job {root.id} is still running. Let it end, or cancel it, before it is regraded.")
                snapshots.require_uploaded(tx, info.spec)
                jobs.regrade(tx, root, info.spec)
                root = jobs.get(tx, root.id)
            require_can_wait(tx, info.spec, routing)
            if request.budget is not None:
                limit = None if request.budget == "none" else request.budget
                accounts.set_limit(tx, accounts.job_scope(root.id), "total", limit)
            above = accounts.load(tx, accounts.scopes_above(root.member, root.id))
            if root.status == "running" and workers.slots_for(root.runner, workers.alive(tx)):
                runner = root.runner  # it is being run, and only its settings change
            else:
                require_callable(self, info.spec.routes(routing), reversed(above.values()))
            priority = _RANKS[request.priority] if request.priority else root.priority
            concurrency = request.concurrency or root.concurrency
            job_settings = JobSettings(root.project, root.member, routing, concurrency, runner, priority=priority)
            jobs.resume(tx, root, job_settings, f"Resumed by {self.member.name}.")
        return self.get(root.id)

    def _rerouted(self, info: JobInfo, given: ModelOptions) -> Routing:
        """Its runs must stay comparable, so it may move to another address or price, but to no other model."""
        if not info.spec.routes(info.routing) or given == ModelOptions():
            return info.routing
        routing = choose_routing(self, given.over(info.routing.as_options()), info.spec.routes)
        models = [
            [
                (route.program, route.name, route.effort, route.temperature, [*route.mapped])
                for route in info.spec.routes(one)
            ]
            for one in (info.routing, routing)
        ]
        if models[0] != models[1]:
            raise MachineError(
                "A job keeps its harness, models, effort and temperature when resumed. For others, start a new job."
            )
        if info.routing.options.tier == "batch" != routing.options.tier:
            raise MachineError(f"A job stays with its batches. For another tier, start one with --reuse {info.id}.")
        return routing.model_copy(update={"prices": {**info.routing.prices, **routing.prices}})

    def _own_root(self, tx: Transaction, job: str) -> AnyRow:
        root = jobs.get(tx, progress.find_row(tx, job).root)
        self.member.require_own(root.member, "change a job")
        return root


def _with_rubric(spec: JobSpec, rubric: Manifest, corrected: CorrectedSets) -> JobSpec:
    if not isinstance(spec, SuiteSpec | GradeSpec):
        raise MachineError(f"Only a suite can be regraded, not a {spec.kind} job. Start it again.")
    if rubric.name != spec.machine.name:
        raise MachineError(f"The job's runs are of {spec.machine.name}, so {rubric.name}'s rubric cannot grade them.")
    if isinstance(spec, GradeSpec):
        return spec.model_copy(update={"machine": rubric})
    return spec.model_copy(update={"rubric": rubric, "grade": True, "corrected": corrected})
