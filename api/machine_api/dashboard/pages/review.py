"""These pages ask whether a person agrees with the grader."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.parts import changed_no_file, parts_of
from machine_api.dashboard.site import PAGE, Form, Visiting
from machine_api.dashboard.templating import url
from machine_api.service.labels import USUAL_DRAW, Draw
from machine_api.service.records import CriterionVerdict, Cursor, RunDetail
from machine_core.definition.manifest import Manifest
from machine_core.records.base import Record
from machine_core.records.errors import Conflict

router = APIRouter(prefix="/review")


class Marked(Record):
    """A page of the queue sends a verdict, and where to go on."""

    mark: Literal["good", "bad", "clear"]
    criterion: str
    project: str = ""
    machine: str = ""
    job: str = ""
    before: Cursor | None = None


@router.get("")
def review(
    visit: Visiting,
    project: str = "",
    machine: str = "",
    job: str = "",
    criterion: str = "",
    before: Cursor | None = None,
) -> Response:
    if job:
        return _of_suite(visit, job, criterion, before)
    with visit.read() as store:
        live = [version for version in store.version_history(project, machine) if version.live]
        if not (machine and criterion):
            rubrics = [(one, store.criteria_of(one.project, one.manifest)) for one in live]
            return visit.page("rubrics.html", rubrics=rubrics, machine=machine)
        queue = store.review_queue(visit.member.name, criterion, before, project=project, machine=machine)
        detail = store.run_detail(queue.run) if queue.run else None
        manifests: list[Manifest] = store.manifests_of(own) if detail and (own := detail.summary.job) else []
        is_of_suite = detail and detail.summary.job and store.job_row(detail.summary.job).kind == "suite"
    # As it was worded for this run's grader, if that is known.
    rubrics_known = [one.criteria for one in (*reversed(manifests), *(version.manifest for version in live))]
    return visit.page(
        "review.html",
        place={"project": project, "machine": machine, "criterion": criterion},
        description=next((known[criterion].description for known in rubrics_known if criterion in known), ""),
        queue=queue,
        before=before,
        is_of_suite=is_of_suite,
        **_shown(detail),
    )


def _of_suite(visit: Visiting, job: str, criterion: str, before: int | None) -> Response:
    """A suite's queue holds only the runs that were drawn at random, so its marks are labels."""
    rubric = visit.service.labels.rubric(job)
    if not criterion and len(rubric.criteria) != 1:
        return visit.page("review_suite.html", rubric=rubric)
    criterion = rubric.chosen(criterion or None)
    with visit.read() as store:
        queue = store.sample_queue(rubric.job, visit.member.name, criterion, before)
        detail = store.run_detail(queue.run) if queue.run else None
    return visit.page(
        "review.html",
        place={"job": rubric.job, "criterion": criterion},
        description=rubric.criteria[criterion],
        queue=queue,
        before=before,
        usual_draw=USUAL_DRAW,
        **_shown(detail),
    )


def _shown(detail: RunDetail | None) -> dict[str, Any]:
    run = detail.run if detail else None
    return {
        "run": detail and detail.summary,
        "parts": parts_of(run) if run else [],
        "changed_no_file": run and changed_no_file(run),
        "size": PAGE,
    }


@router.post("/draws/{typed_id}")
def draw(visit: Visiting, typed_id: str, form: Form) -> Response:
    visit.member.require("member")
    wanted = Draw.model_validate(form)
    if not visit.service.labels.draw(typed_id, wanted):
        raise Conflict("Every case of this suite has been drawn, and a sample takes one run of each.")
    return RedirectResponse(url("/review", job=typed_id, criterion=wanted.criterion), 303)


@router.post("/{typed_id}")
def mark(visit: Visiting, typed_id: str, form: Form) -> Response:
    visit.member.require("member")
    marked = Marked.model_validate(form)
    passed = None if marked.mark == "clear" else marked.mark == "good"
    visit.service.runs.review(typed_id, CriterionVerdict(criterion=marked.criterion, passed=passed))
    return RedirectResponse(url("/review", **marked.model_dump(exclude={"mark"})), 303)
