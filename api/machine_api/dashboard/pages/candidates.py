"""Should I commit this?"""

from typing import NamedTuple

from fastapi import APIRouter, Response

from machine_api.dashboard.parts import snapshot_changes
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_api.service.records import Cursor, Job
from machine_core.jobs.report import Report, joined
from machine_core.records.errors import NotFound

router = APIRouter()


class MeasuredSide(NamedTuple):
    job: Job  # of the latest wave, with the counts of all
    report: Report | None
    job_of_case: dict[str, str]  # where there are several waves


def _side(visit: Visiting, waves: list[str]) -> MeasuredSide:
    jobs = [visit.service.jobs.get(wave) for wave in waves]
    if len(waves) == 1:
        with visit.read() as store:
            return MeasuredSide(jobs[0], store.reports(waves).get(waves[0]), {})
    counts = {name: sum(getattr(job, name) for job in jobs) for name in ("planned", "finished", "errors")}
    reports = {wave: visit.service.jobs.result(wave).parsed() for wave in waves}
    homes = {case.id: wave for wave, report in reports.items() for case in report.cases}
    return MeasuredSide(jobs[-1].model_copy(update=counts), joined(list(reports.values())), homes)


@router.get("/candidates")
def candidates(visit: Visiting, machine: str = "", before: Cursor | None = None) -> Response:
    found = visit.service.versions.candidates(machine=machine, cursor=before, limit=PAGE)
    return visit.page("candidates.html", candidates=found, machine=machine, before=before)


@router.get("/candidates/{typed_id}")
def candidate(visit: Visiting, typed_id: str) -> Response:
    service = visit.service
    candidate = service.versions.candidate(typed_id)
    history = service.versions.find(candidate.project, candidate.machine, limit=1).items
    live = service.versions.live(candidate.project, candidate.machine) if history else None
    with visit.read() as store:
        waves = store.sides_of(candidate.id)
    snapshots = map(service.machines.get_snapshot, (candidate.against, candidate.manifest.snapshot))
    return visit.page(
        "candidate.html",
        candidate=candidate,
        objection=candidate.objection(live.manifest.snapshot if live else candidate.against),
        sides={side: _side(visit, waves[side]) for side in ("live", "candidate") if side in waves},
        changes=snapshot_changes(*snapshots),
    )


@router.get("/diffs/{before}/{after}/{number}")
def changed_file(visit: Visiting, before: str, after: str, number: int, start: Offset = 0) -> Response:
    changes = snapshot_changes(*map(visit.service.machines.get_snapshot, (before, after)))
    if number not in range(len(changes)):
        raise NotFound(f"These snapshots differ in {len(changes)} files, counted from 0.")
    return visit.page("part.html", part=changes[number], trail=[("Candidates", "/candidates")], start=start)
