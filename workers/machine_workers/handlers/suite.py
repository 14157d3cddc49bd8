"""These handlers make a suite's runs and its report, and check its cases."""

from dataclasses import replace
from functools import partial
from typing import get_args

from machine_core.grading.expected import label_criteria, require_gradable
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec, CheckedCase
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case
from machine_core.records.faults import PauseJob, ProviderFault
from machine_core.records.run import Run
from machine_core.records.savings import Saving, Tier
from machine_core.records.text import excerpt
from machine_core.run.execute import Workplace, execute_run
from machine_core.sandbox.backend import BuildFailed
from machine_workers.handlers.grade import grade
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.runtime.journal import TrialRecorder
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call
from machine_workers.store.runs.runs import Origin
from machine_workers.store.scheduling import first_version, reports, results


def trial(attempt: Attempt, spec: SuiteSpec) -> RunSummary | None:
    claim, job = attempt.claim, attempt.job
    assert attempt.case
    origin = Origin(job.project, job.member, job.id, claim.case_set, claim.case_position, spec.cases.held_out)
    # Our clients have checked this, but a job may come straight to the API, and a worker may lack SWE-bench's package.
    if spec.grade and (not claim.run or attempt.case.swe_bench):
        require_gradable(attempt.machine(spec.graded_by.snapshot), [attempt.case])
    if job.reuse and not claim.run:
        from machine_workers.handlers.reuse import take_stored_run

        take_stored_run(attempt, spec, origin)
    run = attempt.stored_run()
    if run and run.inspect and run.inspect.lacks_a_verdict:
        run.stop_reason = None  # Its scorers work only after its solver, which is given its stored replies again.
    if run is None or run.stop_reason is None:
        if (case := attempt.case).is_task and (flaw := _flaw(attempt, case)):
            return RunSummary(id="", case_id=case.id, input=excerpt(case.input), status="left_out", error=flaw)
        run = _make(attempt, spec, attempt.case, origin, run)
    if spec.grade:
        grade(attempt, spec, run, origin)
    return None


def _flaw(attempt: Attempt, case: Case) -> str | None:
    """Run a task's controls. One image that cannot be built is an error of its trials, and holds up no other task."""
    from machine_core.sandbox.tasks.controls import cached_flaw

    assert case.environment
    try:
        return cached_flaw(case, attempt.environments)
    except BuildFailed as failure:
        if not attempt.environments.engine_for(case.environment):
            raise
        raise TaskFailed(f"{case.id}: {failure}") from None


def report(attempt: Attempt, spec: SuiteSpec | GradeSpec) -> Report:
    job, database = attempt.job, attempt.host.database
    if isinstance(spec, SuiteSpec) and first_version.may_make(spec, job.routing):
        with database.write() as tx:
            job = replace(job, version=first_version.settle(tx, job.id, spec))
    stored = reports.to_store(database, job, spec, attempt.claim.fence)
    if spec.kind == "suite":  # A grading job's report repeats what the runs' own jobs saved.
        _enter_savings(attempt, stored)
    if spec.machine.is_inspect_task or spec.graded_by.metrics or label_criteria(spec.graded_by):
        from machine_workers.handlers.metrics import with_metrics

        return with_metrics(attempt, spec, stored)
    return stored


def _enter_savings(attempt: Attempt, report: Report) -> None:
    """What a cheaper tier saved is in the ledger already, with each call."""
    job = attempt.job
    if not (job.reuse or report.sample):
        return
    with attempt.host.database.write() as tx:
        for how in (how for how in get_args(Saving) if how not in get_args(Tier)):
            call = Call(f"{job.id} {how}", job.member, job.lineage, job.machine, report.model, "agent")
            ledger.note_saving(tx, call, how, report.saved.get(how, 0))


def _make(attempt: Attempt, spec: SuiteSpec, case: Case, origin: Origin, stored: Run | None) -> Run:
    loaded = attempt.loaded(spec.machine.snapshot)
    here, asked = loaded.manifest.agent, spec.machine.agent
    if here and asked and here.installed and asked.installed not in (None, here.installed):
        raise PauseJob(f"The job is to measure {asked.title}, but a worker has {here.installed}. Install the same.")
    deadline = (case.harbor and case.harbor.agent_seconds) or attempt.host.settings.run_timeout
    place = Workplace(deadline, attempt.sandbox, attempt.environments, partial(attempt.meter.wait, 0))
    recorder = TrialRecorder(attempt, origin, attempt.speaker_routes, stored)
    try:
        return execute_run(loaded, case, recorder, recorder, place)
    except ProviderFault as fault:
        raise TaskFailed(str(fault), is_rejection=not fault.is_passing) from None


def case_check(attempt: Attempt, spec: CheckCasesSpec) -> CheckedCase:
    from machine_core.sandbox.test_runners.case_check import check_by_choosing, check_case

    case = attempt.case
    assert case
    if spec.choose_tests:
        return CheckedCase(id=case.id, input=case.input, **vars(check_by_choosing(case, attempt.environments)))
    reason = check_case(case, attempt.sandbox, environments=attempt.environments)
    return CheckedCase(id=case.id, input=case.input, reason=reason)


def checked_cases(attempt: Attempt, spec: CheckCasesSpec) -> CaseCheckReport:
    """A case whose check errored is neither kept nor discarded."""
    checked, discarded, chosen = 0, [], {}
    first_with: dict[str, str] = {}
    for case in results.Outcomes(attempt.host.database, attempt.job.id, CheckedCase):
        checked += 1
        first = case.id if case.reason else first_with.setdefault(" ".join(case.input.split()), case.id)
        if first != case.id:
            case = case.model_copy(update={"reason": f"its input repeats that of case {first}", "repeats": first})
        if case.reason:
            discarded.append(case)
        elif case.chosen:
            chosen[case.id] = case.chosen
    return CaseCheckReport(checked=checked, kept=checked - len(discarded), discarded=discarded, chosen=chosen)
