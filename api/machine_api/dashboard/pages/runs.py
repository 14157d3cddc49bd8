"""These pages show why a run scored as it did."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.parts import Part, changed_no_file, parts_of
from machine_api.dashboard.site import PAGE, Form, Offset, Visiting
from machine_api.dashboard.templating import url
from machine_api.service.records import Cursor, Mark, Outcome
from machine_core.records.errors import NotFound

router = APIRouter(prefix="/runs")


@router.get("")
def runs(
    visit: Visiting,
    q: Annotated[str, Query(max_length=200)] = "",
    outcome: Outcome | Literal[""] = "",
    project: str = "",
    machine: str = "",
    job: str = "",
    case: str = "",
    cause: str = "",
    before: Cursor | None = None,
) -> Response:
    visit.site.backend.notice_dead_runners()
    group = visit.service.explanations.group(job, cause) if job and cause else None
    among = group.runs if group else None
    with visit.read() as store:
        job = job and store.job_row(job).id
        columns = {"project": project, "machine": machine, "job": job, "case_id": case}
        found = store.search_runs(q.strip(), outcome or None, before, PAGE, among=among, **columns)
        marks = store.marks([one.run.id for one in found.items])
        machines = sorted({version.machine for version in store.version_history()} | {machine} - {""})
    asked = {"q": q, "outcome": outcome, "project": project, "machine": machine, "job": job, "case": case}
    asked["cause"] = group.cause if group else ""
    return visit.page("runs.html", runs=found, marks=marks, machines=machines, asked=asked, before=before)


@router.get("/{typed_id}")
def run(visit: Visiting, typed_id: str, start: Offset | None = None, refused: bool = False) -> Response:
    try:
        detail = visit.service.runs.get(typed_id)
    except NotFound:
        with visit.read() as store:
            if begun := store.start_of_run(typed_id):
                return visit.page("run_begun.html", event=begun)
        raise
    summary, parts = detail.summary, parts_of(detail.run) if detail.run else []
    if start is None:  # one under way opens at its latest steps
        steps = sum(part.kind not in ("expected", "diff") for part in parts)
        start = max(steps - 1, 0) // PAGE * PAGE if summary.status == "running" else 0
    with visit.read() as store:
        names = summary.machine, store.job_row(summary.job).machine if summary.job else ""
        home = next((name for name in names if store.has_machine(summary.project, name)), None)
    spans = [(n, part) for n, part in enumerate(parts) if isinstance(part, Part) and part.span]
    return visit.page(
        "run.html",
        detail=detail,
        run=summary,
        home=home,
        parts=parts,
        changed_no_file=detail.run and changed_no_file(detail.run),
        spans=spans,
        length=max((part.span[1] for _, part in spans if part.span), default=0),
        start=start,
        size=PAGE,
        refused=refused,
    )


@router.get("/{typed_id}/parts/{number}")
def part(visit: Visiting, typed_id: str, number: int, start: Offset = 0) -> Response:
    detail = visit.service.runs.get(typed_id)
    parts = parts_of(detail.run) if detail.run else []
    if number not in range(len(parts)):
        raise NotFound(f"Run {detail.summary.id} has no part {number}.")
    trail = [("Runs", "/runs"), (detail.summary.id, f"/runs/{detail.summary.id}")]
    return visit.page("part.html", part=parts[number], trail=trail, start=start)


@router.post("/{typed_id}/feedback")
def feedback(visit: Visiting, typed_id: str, form: Form) -> Response:
    if form.get("mark") == "clear":
        run = visit.service.runs.clear_feedback(typed_id).run
    elif form.get("mark") == "correct" and not form.get("text", "").strip():
        return RedirectResponse(url(f"/runs/{typed_id}", refused=1), 303)
    else:
        run = visit.service.runs.add_feedback(typed_id, Mark.model_validate(form)).run
    return RedirectResponse(f"/runs/{run}", 303)
