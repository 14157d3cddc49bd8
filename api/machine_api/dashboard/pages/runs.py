"""These pages show why a run scored as it did."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.hits import first_hit
from machine_api.dashboard.parts import Part, changed_no_file, parts_of
from machine_api.dashboard.site import PAGE, Form, Offset, Visiting
from machine_api.dashboard.templating import url
from machine_api.service.records import Cursor, Mark, Outcome, RunDetail
from machine_api.service.runs import Given
from machine_api.service.searching import Phrase
from machine_core.records.errors import NotFound

router = APIRouter(prefix="/runs")

Searched = Annotated[str, Query(max_length=200)]

_PARTS_OF_A_LIVE_RUN = 10 * PAGE  # Its page grows under its reader, and does not turn.


@router.get("")
def runs(
    visit: Visiting,
    q: Searched = "",
    outcome: Outcome | Literal[""] = "",
    project: str = "",
    machine: str = "",
    job: str = "",
    case: str = "",
    cause: str = "",
    before: Cursor | None = None,
) -> Response:
    with visit.read() as store:
        job = job and store.job_row(job).id
        machines = sorted({version.machine for version in store.version_history()} | {machine} - {""})
    cause = visit.service.explanations.group(job, cause).cause if job and cause else ""
    q = q.strip()
    found = visit.service.runs.search(
        q, project, machine, job, case, outcome=outcome or None, cause=cause, cursor=before, limit=PAGE
    )
    if found.unsearched:
        visit.site.indexer.hurry()
    asked = {"q": q, "outcome": outcome, "project": project, "machine": machine, "job": job, "case": case}
    return visit.page("runs.html", runs=found, machines=machines, asked=asked | {"cause": cause}, before=before)


@router.get("/{typed_id}")
def run(
    visit: Visiting,
    typed_id: str,
    start: Offset | None = None,
    q: Searched = "",
    was_live: bool = False,
    refused: bool = False,
) -> Response:
    try:
        detail = visit.service.runs.get(typed_id)
    except NotFound:
        with visit.read() as store:
            if begun := store.start_of_run(typed_id):
                return visit.page("run_begun.html", event=begun)
        raise
    summary, parts = detail.summary, parts_of(detail.run) if detail.run else []
    reasons, is_running = _reasons(detail), summary.status == "running"
    hit = first_hit(q, parts, reasons) if (q := q.strip()) else None
    if start is None:
        latest_step = max(sum(part.kind not in ("expected", "diff") for part in parts) - 1, 0)
        opened = hit.place if hit and isinstance(hit.place, int) else latest_step if is_running else 0
        start = opened // PAGE * PAGE
    with visit.read() as store:
        match = store.match_in_run(summary, Phrase(q)) if q and not hit else None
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
        size=_PARTS_OF_A_LIVE_RUN if is_running or was_live else PAGE,
        live_address=url(
            f"/runs/{summary.id}", start=str(start), q=q, was_live=int(is_running or was_live), refused=int(refused)
        ),
        last_reply=max((number for number, part in enumerate(parts) if part.kind == "reply"), default=0),
        reasons=reasons,
        hit=hit,
        match=match,
        own=_own_feedback(detail, visit.member.name),
        estimated=sum(
            one.cost for side in (detail.run.sides if detail.run else ()) for one in side.requests if one.estimated
        ),
        refused=refused,
    )


def _reasons(detail: RunDetail) -> dict[str, str]:
    """Give what the latest grader said on each criterion, or how it failed."""
    return next((card.faults | card.tracebacks | card.reasons for card in detail.scorecards), {})


def _own_feedback(detail: RunDetail, member: str) -> set[Given]:
    marks = (one.mark for one in detail.feedback if one.member == member)
    own: set[Given] = {"correction" if mark == "correct" else "mark" for mark in marks}
    return own | {"review" for one in detail.reviews if one.member == member}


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
    if taken_back := next((kind for kind in get_args(Given) if kind == form.get("clear")), None):
        run = visit.service.runs.clear_feedback(typed_id, only=taken_back).run
    elif form.get("mark") == "correct" and not form.get("text", "").strip():
        return RedirectResponse(url(f"/runs/{typed_id}", refused=1), 303)
    else:
        run = visit.service.runs.add_feedback(typed_id, Mark.model_validate(form)).run
    return RedirectResponse(f"/runs/{run}", 303)
