"""Where is my job, and what failed?"""

from typing import Literal, get_args

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.guard import Form
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_api.service.jobs import ResumeRequest
from machine_api.service.records import JobStatus
from machine_core.records.money import parse_amount

router = APIRouter(prefix="/jobs")


@router.get("")
def jobs(visit: Visiting, status: JobStatus | Literal[""] = "", machine: str = "", start: Offset = 0) -> Response:
    found = visit.service.jobs.find(status=status or None, machine=machine, cursor=start, limit=PAGE)
    with visit.read() as store:
        reports = store.reports([job.job for job in found.items])
    statuses = ("", *get_args(JobStatus))
    return visit.page(
        "jobs.html", jobs=found, reports=reports, statuses=statuses, chosen=status, machine=machine, start=start
    )


@router.get("/{typed_id}")
def job(visit: Visiting, typed_id: str, case: Offset = 0, trial: Offset = 0, start: Offset = 0) -> Response:
    job = visit.service.jobs.get(typed_id)
    children = visit.service.jobs.find(parent=job.job, cursor=start, limit=PAGE)
    with visit.read() as store:
        row = store.job_row(job.job)
        reports = store.reports([job.job, *(child.job for child in children.items)])
        shown = {
            "so_far": None if job.job in reports else store.score_so_far(job.job),
            "grid": store.trial_grid(row, case, trial),
            "causes": store.error_causes(row),
            "trail": [(above.key or above.kind, f"/jobs/{above.id}") for above in store.ancestors(row)],
            "waves": store.waves(row),
            "candidates": store.candidates_of(row),
        }
    may_act = visit.member.has("member" if job.member == visit.member.name else "admin")
    return visit.page("job.html", job=job, children=children, start=start, reports=reports, may_act=may_act, **shown)


@router.post("/{typed_id}/cancel")
def cancel(visit: Visiting, typed_id: str) -> Response:
    return RedirectResponse(f"/jobs/{visit.service.jobs.cancel(typed_id).job}", 303)


@router.post("/{typed_id}/resume")
def resume(visit: Visiting, typed_id: str, form: Form) -> Response:
    request = ResumeRequest(budget=parse_amount(form["budget"]) if "budget" in form else None)
    return RedirectResponse(f"/jobs/{visit.service.jobs.resume(typed_id, request).job}", 303)
