"""These pages help to decide whether to commit a candidate."""

from fastapi import APIRouter, Response

from machine_api import verdicts
from machine_api.dashboard.parts import snapshot_changes
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_api.service.records import Cursor, Job
from machine_core.jobs.report import Report
from machine_core.records.errors import NotFound

router = APIRouter()


def _measured(visit: Visiting, waves: list[str]) -> tuple[Job, Report | None]:
    """Give the latest wave's job with the counts of all, and the report of all."""
    jobs = [visit.service.jobs.get(wave) for wave in waves]
    if len(waves) == 1:  # Its figures can be read without its cases, which may be many.
        with visit.read() as store:
            return jobs[0], store.reports(waves).get(waves[0])
    counts = {name: sum(getattr(job, name) for job in jobs) for name in ("planned", "finished", "errors")}
    return jobs[-1].model_copy(update=counts), visit.service.experiments.report(*waves)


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
    gate = service.jobs.get(candidate.id).parent or ""  # A candidate has the id of the step that entered it.
    snapshots = map(service.machines.get_snapshot, (candidate.against, candidate.manifest.snapshot))
    objection = candidate.objection(live.manifest.snapshot if live else candidate.against)
    return visit.page(
        "candidate.html",
        candidate=candidate,
        objection=objection,
        verdict=verdicts.of_candidate(candidate.decision, candidate.status, objection),
        sides={side.name: _measured(visit, side.waves) for side in reversed(service.experiments.sides(gate))},
        changes=snapshot_changes(*snapshots),
    )


@router.get("/diffs/{before}/{after}/{number}")
def changed_file(visit: Visiting, before: str, after: str, number: int, start: Offset = 0) -> Response:
    changes = snapshot_changes(*map(visit.service.machines.get_snapshot, (before, after)))
    if number not in range(len(changes)):
        raise NotFound(f"These snapshots differ in {len(changes)} files, counted from 0.")
    return visit.page("part.html", part=changes[number], trail=[("Candidates", "/candidates")], start=start)
