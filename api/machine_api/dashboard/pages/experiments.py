"""These pages show which of some suites is better, and on which cases."""

from fastapi import APIRouter, Response

from machine_api import samples, verdicts
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_api.verdicts.matrix import of_matrix
from machine_core.jobs.matrix import MAX_CELLS
from machine_core.models.registry import is_placeholder

router = APIRouter(prefix="/compare")

_SUITES, _MATRICES = 50, 10


@router.get("")
def compare(visit: Visiting, before: str = "", after: str = "", start: Offset = 0) -> Response:
    service, typed = visit.service, {"before": before, "after": after}
    sides = {side: service.experiments.whole_job(service.jobs.get(job)) for side, job in typed.items() if job}
    diff = service.experiments.diff(sides["before"].job, sides["after"].job) if len(sides) == 2 else None
    measured = {
        side: (job, service.experiments.whole_report(job.job, paged=True)) for side, job in sides.items() if diff
    }
    machine = next((job.machine for job in sides.values()), "")
    with visit.read() as store:
        latest = store.find_jobs(0, _SUITES, kind="suite", machine=machine).items
        matrices = [] if sides else store.find_jobs(0, _MATRICES, kind="matrix").items
        parents = {job.parent for job in sides.values() if job.parent and store.job_row(job.parent).kind == "matrix"}
        cells = [cell for parent in parents for cell in store.find_jobs(0, MAX_CELLS, parent=parent).items]
    is_echo = any(is_placeholder(report.harness) for _, report in measured.values())
    return visit.page(
        "compare.html",
        sides=sides,
        suites={job.job: job for job in (*cells, *sides.values(), *latest)},
        matrices=matrices,
        measured=measured,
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
    return visit.page("matrix.html", job=job, table=table, verdict=of_matrix(table), **race)


@router.get("/slices/{typed_id}")
def slices(visit: Visiting, typed_id: str, by: str = "", start: Offset = 0) -> Response:
    job = visit.service.experiments.whole_job(visit.service.jobs.get(typed_id))
    with visit.read() as store:
        columns, report = store.columns_of(job.job), store.reports([job.job]).get(job.job)
    by = by or next(iter(columns), "")
    found = visit.service.experiments.slices(job.job, by) if by else None
    columns = list(dict.fromkeys(filter(None, [*columns, by])))
    return visit.page(
        "slices.html", job=job, report=report, columns=columns, by=by, sliced=found, start=start, size=PAGE
    )
