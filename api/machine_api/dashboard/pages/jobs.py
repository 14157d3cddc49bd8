"""These pages show where a job stands, and what failed."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from machine_api import samples, verdicts
from machine_api.dashboard.pages.measured import Moved, gate_result, has_report
from machine_api.dashboard.site import PAGE, Form, Offset, Visit, Visiting
from machine_api.dashboard.templating import url
from machine_api.service.jobs import ResumeRequest
from machine_api.service.records import Job, JobStatus
from machine_api.verdicts.searches import of_search
from machine_core.jobs.report import Report
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money, parse_amount

router = APIRouter(prefix="/jobs")

_READINGS = ("explain", "question", "preference")
_SEARCHES = ("optimize", "evolve")
_LONGEST_AMOUNT = 40


@router.get("")
def jobs(
    visit: Visiting, status: JobStatus | Literal["", "with_errors"] = "", machine: str = "", start: Offset = 0
) -> Response:
    visit.site.backend.notice_dead_runners()
    with visit.read() as store:
        if status == "with_errors":
            found = store.done_with_errors(start, PAGE, machine)
        else:
            found = store.find_jobs(start, PAGE, status=status, machine=machine)
        reports = store.reports([job.job for job in found.items])
    statuses = ("", *get_args(JobStatus), "with_errors")
    return visit.page(
        "jobs.html", jobs=found, reports=reports, statuses=statuses, chosen=status, machine=machine, start=start
    )


@router.get("/{typed_id}")
def job(
    visit: Visiting,
    typed_id: str,
    case: Offset = 0,
    trial: Offset = 0,
    start: Offset = 0,
    all_metrics: bool = False,
    on: str = "",
    moved: Moved | None = None,
    first: Offset = 0,
    refused: Annotated[str | None, Query(max_length=_LONGEST_AMOUNT)] = None,
) -> Response:
    service = visit.service
    job = service.experiments.whole_job(service.jobs.get(typed_id))
    children = service.jobs.find(parent=job.job, cursor=start, limit=PAGE)
    with visit.read() as store:
        row = store.job_row(job.job)
        reports = store.reports([job.job, *(child.job for child in children.items)])
    report: Report | None = None
    if job.kind == "suite":
        report = service.experiments.whole_report(job.job, paged=True) if has_report(job) else None
    elif job.job in reports:
        report = service.jobs.result(job.job, paged=True).parsed()
    with visit.read() as store:
        shown = {
            "root": row.root,
            "has_machine": store.has_machine(job.project, job.machine),
            "so_far": None if report or children.items else store.score_so_far(job.job),
            "grid": store.trial_grid(row, case, trial),
            "trail": [(above.key or above.kind, f"/jobs/{above.id}") for above in store.ancestors(row)],
            "stages": store.waves(row),
        }
        candidates = store.candidates_of(row)
    gate = gate_result(visit, job) if job.kind == "compare" and not job.parent else None
    if candidates:
        gate = gate_result(visit, service.versions.candidate(candidates[0]), with_sides=False)
    search = service.jobs.result(job.job).parsed() if job.kind in _SEARCHES else None
    return visit.page(
        "job.html",
        job=job,
        children=children,
        start=start,
        reports=reports,
        report=report,
        verdict=report and verdicts.of_suite(report),
        facts=report and verdicts.suite_facts(job, report),
        worth=report and samples.worth(report),
        failures=report and verdicts.failures_of(report),
        errors=service.experiments.errors(job.job) if job.errors else [],
        waves=next((side.waves for side in service.experiments.sides(job.job) if job.job in side.waves), []),
        candidates=candidates,
        gate=gate,
        cases=gate.cases(on, moved) if gate else None,
        first=first,
        size=PAGE,
        found=search and of_search(search),
        reading=visit.service.jobs.result(job.job).parsed() if job.kind in _READINGS else None,
        all_metrics=all_metrics,
        may_act=_may_act(visit, job),
        needs_budget=_needs_budget(job),
        refused=refused and refused.strip(),
        problem=refused is not None and _budget_problem(job, refused),
        **shown,
    )


@router.post("/{typed_id}/pause")
def pause(visit: Visiting, typed_id: str) -> Response:
    return RedirectResponse(f"/jobs/{visit.service.jobs.pause(typed_id).job}", 303)


@router.post("/{typed_id}/cancel")
def cancel(visit: Visiting, typed_id: str) -> Response:
    return RedirectResponse(f"/jobs/{visit.service.jobs.cancel(typed_id).job}", 303)


@router.post("/{typed_id}/resume")
def resume(visit: Visiting, typed_id: str, form: Form) -> Response:
    job, request = visit.service.jobs.get(typed_id), ResumeRequest()
    if _needs_budget(job) and _may_act(visit, job):
        typed = form.get("budget", " ")[:_LONGEST_AMOUNT]
        if _budget_problem(job, typed):
            return RedirectResponse(url(f"/jobs/{job.job}", refused=typed), 303)
        request = ResumeRequest(budget=parse_amount(typed))
    return RedirectResponse(f"/jobs/{visit.service.jobs.resume(job.job, request).job}", 303)


def _may_act(visit: Visit, job: Job) -> bool:
    return visit.member.has("member" if job.member == visit.member.name else "admin")


def _needs_budget(job: Job) -> bool:
    return job.status == "paused" and job.reason_code == "job_budget" and job.budget is not None


def _budget_problem(job: Job, typed: str) -> str | None:
    least = max(job.spent, job.budget or 0)
    wanted = f"Give the new total: more than {format_money(least)}."
    try:
        total = parse_amount(typed)
    except MachineError:
        return f"That is not an amount in dollars. {wanted}" if typed.strip() else wanted
    if total > least:
        return None
    fault = "is no more than is already spent" if total <= job.spent else "would not raise the budget"
    return f"{format_money(total)} {fault}. {wanted}"
