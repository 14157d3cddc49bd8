"""These pages show the loops that a search tried."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Response

from machine_api.dashboard.charts import SCORES, Axis, Chart, Dot
from machine_api.dashboard.parts import Part
from machine_api.dashboard.site import Offset, Visiting
from machine_api.dashboard.templating import url
from machine_core.improve.evolve.revision import Measure, Revision
from machine_core.records.money import format_money

router = APIRouter(prefix="/evolution")

Number = Annotated[int, Path(ge=1, lt=2**31)]


@router.get("")
def evolution(
    visit: Visiting, project: str = "", machine: str = "", conditions: str = "", start: Offset = 0
) -> Response:
    with visit.read() as store:
        archives = store.archives()
        if archives and not machine:
            project, machine = archives[0].project, archives[0].machine
        revisions = store.revisions(project, machine)
    groups: dict[str, list[Revision]] = {}
    for revision in reversed(revisions):
        groups.setdefault(revision.conditions, []).append(revision)
    conditions = conditions if conditions in groups else next(iter(groups), "")
    shown = groups.get(conditions, [])
    return visit.page(
        "evolution.html",
        archives=archives,
        project=project,
        machine=machine,
        groups=groups,
        conditions=conditions,
        revisions=shown,
        chart=_chart(shown),
        link=_link,
        start=start,
    )


@router.get("/{number}")
def revision(visit: Visiting, number: Number, project: str, machine: str) -> Response:
    detail = visit.service.archive.get(number, project, machine)
    return visit.page("revision.html", revision=detail.revision, diff=detail.diff.rstrip("\n"))


@router.get("/{number}/diff")
def whole_diff(visit: Visiting, number: Number, project: str, machine: str, start: Offset = 0) -> Response:
    detail = visit.service.archive.get(number, project, machine)
    part = Part("diff", f"{machine} {detail.revision.name}", detail.diff)
    return visit.page("part.html", part=part, trail=[(detail.revision.name, _link(detail.revision))], start=start)


def _link(revision: Revision) -> str:
    return url(f"/evolution/{revision.number}", project=revision.project, machine=revision.machine)


def _chart(revisions: list[Revision]) -> Chart | None:
    measured = [(revision, revision.measure) for revision in revisions if revision.measure]
    if not measured:
        return None
    is_priced = any(measure.cost for _, measure in measured)
    label: Callable[[float], str] = (lambda nanos: format_money(round(nanos))) if is_priced else "{:,.0f}".format

    def dot(revision: Revision, measure: Measure) -> Dot:
        expense = measure.cost if is_priced else measure.tokens
        title = f"{revision.name}: {measure.score:.3f} at {label(expense)}, {revision.standing}"
        if revision.on_frontier:
            return Dot(expense, measure.score, title, _link(revision), label=revision.name)
        return Dot(expense, measure.score, title, _link(revision), "plain")

    dots = sorted((dot(*pair) for pair in measured), key=lambda dot: (bool(dot.label), dot.x))  # the frontier on top
    frontier = [dot for dot in dots if dot.label]
    # Steps, since no loop lies on the slope between two others.
    steps = [
        (x, left.y)
        for left, right in zip(frontier, frontier[1:] + frontier[-1:], strict=True)
        for x in (left.x, right.x)
    ]
    across = Axis.up_to(max(dot.x for dot in dots), label, 1)
    return Chart(f"Score against {'cost' if is_priced else 'tokens'} a run", across, SCORES, steps, dots)
