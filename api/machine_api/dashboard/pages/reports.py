"""These addresses give a result as a file to send."""

from typing import Literal

from fastapi import APIRouter, Response

from machine_api.dashboard.reports import WRITERS, gathering
from machine_api.dashboard.reports.redaction import Redactor
from machine_api.dashboard.reports.subjects import Subject
from machine_api.dashboard.site import Visit, Visiting

router = APIRouter(prefix="/reports")

Form = Literal["html", "md"]


@router.get("/jobs/{typed_id}.{form}")
def job(visit: Visiting, typed_id: str, form: Form) -> Response:
    found = visit.service.jobs.get(typed_id)
    return _download(visit, gathering.of_job(visit.service, found), found.job, form)


@router.get("/candidates/{typed_id}.{form}")
def candidate(visit: Visiting, typed_id: str, form: Form) -> Response:
    found = visit.service.versions.candidate(typed_id)
    return _download(visit, gathering.of_candidate(visit.service, found.id), found.id, form)


@router.get("/diffs/{before}/{after}.{form}")
def diff(visit: Visiting, before: str, after: str, form: Form) -> Response:
    experiments = visit.service.experiments
    changes, outcomes = experiments.diff(before, after), (experiments.outcome(before), experiments.outcome(after))
    return _download(visit, gathering.of_diff(visit.service, changes, *outcomes), changes.after, form)


def _download(visit: Visit, subject: Subject, id: str, form: Form) -> Response:
    text = WRITERS[f".{form}"](subject, Redactor(visit.site.backend.keys))
    headers = {"Content-Disposition": f'attachment; filename="report-{id[:8]}.{form}"'}
    return Response(text, media_type="text/html" if form == "html" else "text/markdown", headers=headers)
