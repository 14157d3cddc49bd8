"""These pages ask whether a person agrees with the grader."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.parts import changed_no_file, parts_of
from machine_api.dashboard.site import PAGE, Form, Visiting
from machine_api.dashboard.templating import url
from machine_api.service.records import CriterionVerdict, Cursor
from machine_core.definition.manifest import Manifest
from machine_core.records.base import Record

router = APIRouter(prefix="/review")


class Marked(Record):
    """A page of the queue sends a verdict, and where to go on."""

    mark: Literal["good", "bad", "clear"]
    criterion: str
    project: str = ""
    machine: str = ""
    before: Cursor | None = None


@router.get("")
def review(
    visit: Visiting, project: str = "", machine: str = "", criterion: str = "", before: Cursor | None = None
) -> Response:
    with visit.read() as store:
        live = [version for version in store.version_history(project, machine) if version.live]
        if not (machine and criterion):
            rubrics = [(one, store.criteria_of(one.project, one.manifest)) for one in live]
            return visit.page("rubrics.html", rubrics=rubrics, machine=machine)
        queue = store.review_queue(visit.member.name, criterion, before, project=project, machine=machine)
        detail = store.run_detail(queue.run) if queue.run else None
        manifests: list[Manifest] = store.manifests_of(job) if detail and (job := detail.summary.job) else []
    # As it was worded for this run's grader, if that is known.
    rubrics_known = [one.criteria for one in (*reversed(manifests), *(version.manifest for version in live))]
    return visit.page(
        "review.html",
        place={"project": project, "machine": machine, "criterion": criterion},
        description=next((known[criterion].description for known in rubrics_known if criterion in known), ""),
        queue=queue,
        run=detail and detail.summary,
        parts=parts_of(detail.run) if detail and detail.run else [],
        changed_no_file=detail and detail.run and changed_no_file(detail.run),
        before=before,
        size=PAGE,
    )


@router.post("/{typed_id}")
def mark(visit: Visiting, typed_id: str, form: Form) -> Response:
    visit.member.require("member")
    marked = Marked.model_validate(form)
    passed = None if marked.mark == "clear" else marked.mark == "good"
    visit.service.runs.review(typed_id, CriterionVerdict(criterion=marked.criterion, passed=passed))
    return RedirectResponse(url("/review", **marked.model_dump(exclude={"mark"})), 303)
