"""These pages help to decide whether to commit a candidate."""

from fastapi import APIRouter, Response

from machine_api.dashboard.pages.measured import Moved, gate_result
from machine_api.dashboard.parts import snapshot_changes
from machine_api.dashboard.site import PAGE, Offset, Visiting
from machine_api.service.records import Cursor
from machine_core.records.errors import NotFound

router = APIRouter()


@router.get("/candidates")
def candidates(visit: Visiting, machine: str = "", before: Cursor | None = None) -> Response:
    found = visit.service.versions.candidates(machine=machine, cursor=before, limit=PAGE)
    return visit.page("candidates.html", candidates=found, machine=machine, before=before)


@router.get("/candidates/{typed_id}")
def candidate(visit: Visiting, typed_id: str, on: str = "", moved: Moved | None = None, start: Offset = 0) -> Response:
    candidate = visit.service.versions.candidate(typed_id)
    result = gate_result(visit, candidate)
    snapshots = map(visit.service.machines.get_snapshot, (candidate.against, candidate.manifest.snapshot))
    return visit.page(
        "candidate.html",
        candidate=candidate,
        result=result,
        cases=result.cases(on, moved),
        start=start,
        size=PAGE,
        changes=snapshot_changes(*snapshots),
    )


@router.get("/diffs/{before}/{after}/{number}")
def changed_file(visit: Visiting, before: str, after: str, number: int, start: Offset = 0) -> Response:
    changes = snapshot_changes(*map(visit.service.machines.get_snapshot, (before, after)))
    if number not in range(len(changes)):
        raise NotFound(f"These snapshots differ in {len(changes)} files, counted from 0.")
    return visit.page("part.html", part=changes[number], trail=[("Candidates", "/candidates")], start=start)
