"""These pages show which of some suites is better, and on which cases."""

from fastapi import APIRouter, Response

from machine_api import samples, verdicts
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_core.models.registry import is_placeholder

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
    is_echo = any(is_placeholder(report.harness) for report in reports.values())
    return visit.page(
        "compare.html",
        sides=sides,
        suites={job.job: job for job in (*sides.values(), *latest)},
        matrices=matrices,
        measured={side: (job, reports.get(job.job)) for side, job in sides.items()},
        diff=diff,
        verdict=diff and verdicts.of_diff(diff, is_echo=is_echo),
        preference=diff and visit.service.explanations.preference(diff.before, diff.after),
        notes=verdicts.diff_notes(diff) if diff else [],
        start=start,
        size=PAGE,
    )


@router.get("/matrix/{typed_id}")
def matrix(visit: Visiting, typed_id: str) -> Response:
    job = visit.service.jobs.get(typed_id)
    table = visit.service.experiments.matrix(job.job)
    race = {"race_runs": samples.race_runs(table), "race_notes": samples.race_notes(table)}
    return visit.page("matrix.html", job=job, table=table, verdict=verdicts.of_matrix(table), **race)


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
