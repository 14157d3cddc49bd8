"""These pages show which of some suites is better, and on which cases."""

from fastapi import APIRouter, Response

from machine_api import samples
from machine_api.dashboard.charts import SCORES, Axis, Chart, Dot, interval
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_core.jobs.matrix import CellResult, why_unranked
from machine_core.records.money import format_money
from machine_core.records.text import plural

router = APIRouter(prefix="/compare")

_SUITES, _MATRICES = 50, 10


@router.get("")
def compare(visit: Visiting, before: str = "", after: str = "", start: Offset = 0) -> Response:
    service = visit.service
    sides = {side: service.jobs.get(typed) for side, typed in {"before": before, "after": after}.items() if typed}
    diff = service.experiments.diff(sides["before"].job, sides["after"].job) if len(sides) == 2 else None
    machine = next((job.machine for job in sides.values()), "")
    with visit.read() as store:
        latest = store.find_jobs(0, _SUITES, kind="suite", machine=machine).items
        matrices = [] if sides else store.find_jobs(0, _MATRICES, kind="matrix").items
        reports = store.reports([job.job for job in sides.values()])
    kinds = {"regression": diff.regressions, "fix": diff.fixes, "moved": diff.other_changes} if diff else {}
    return visit.page(
        "compare.html",
        sides=sides,
        suites={job.job: job for job in (*sides.values(), *latest)},
        matrices=matrices,
        reports=reports,
        diff=diff,
        changed=[(kind, case) for kind, cases in kinds.items() for case in cases],
        start=start,
        size=PAGE,
    )


@router.get("/matrix/{typed_id}")
def matrix(visit: Visiting, typed_id: str) -> Response:
    job = visit.service.jobs.get(typed_id)
    table = visit.service.experiments.matrix(job.job)
    cells, unranked = table.cells, why_unranked(table.cells)
    race = {"race_runs": samples.race_runs(table), "race_notes": samples.race_notes(table)}
    chart = None if unranked else _chart(cells)
    return visit.page("matrix.html", job=job, cells=cells, unranked=unranked, chart=chart, **race)


@router.get("/slices/{typed_id}")
def slices(visit: Visiting, typed_id: str, by: str = "", start: Offset = 0) -> Response:
    job = visit.service.jobs.get(typed_id)
    with visit.read() as store:
        columns, report = store.columns_of(job.job), store.reports([job.job]).get(job.job)
    by = by or next(iter(columns), "")
    found = visit.service.experiments.slices(job.job, by).slices if by else []
    columns = list(dict.fromkeys(filter(None, [*columns, by])))
    return visit.page(
        "slices.html", job=job, report=report, columns=columns, by=by, slices=found, start=start, size=PAGE
    )


def _chart(cells: list[CellResult]) -> Chart | None:
    """Each dot bears its cell's rank, since a model's name would not fit."""
    dots = []
    for rank, cell in enumerate(cells, 1):
        if (mean := cell.report.mean) is not None and cell.cost_per_run:
            title = f"{cell.key}: {mean:.3f} at {format_money(round(cell.cost_per_run))}"
            title += f", dropped after {plural(cell.dropped_after, 'run')}" if cell.dropped_after else ""
            span = interval(mean, cell.report.stderr, cell.report.graded_cases or cell.report.planned_cases)
            span = (cell.report.sample and cell.report.sample.interval) or span
            style = "" if cell.on_frontier else "plain"
            dots.append(Dot(cell.cost_per_run, mean, title, f"/jobs/{cell.job}", style, span, str(rank)))
    if not dots:
        return None
    across = Axis.up_to(max(dot.x for dot in dots), lambda nanos: format_money(round(nanos)), 1)
    return Chart("Score against cost a run", across, SCORES, dots=dots)
