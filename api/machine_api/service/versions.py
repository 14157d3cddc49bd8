"""Versions and candidates."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError
from machine_core.records.ids import Digest
from machine_workers.store.database.pages import Cursor, Page, PageSize, offset_page
from machine_workers.store.improve import candidates
from machine_workers.store.improve.candidates import Candidate
from machine_workers.store.versions import snapshots, versions
from machine_workers.store.versions.versions import Version


class WorkingTree(Record):
    project: ProjectName
    machine: Manifest = Field(description="Upload its snapshot first.")


class Move(Record):
    project: ProjectName
    machine: MachineName
    live: int = Field(description="The version to replace. If another is live by now, nothing is changed.")


class Commit(Move):
    source: str | Manifest = Field(description="A candidate's id, or an uploaded snapshot that was never measured.")
    objection: str | None = Field(None, max_length=2000, description="What the client saw against it.")
    force: bool = Field(False, description="Override any objection, and record it on the version.")


class NextAttempt(Record):
    attempt: int


class Versions(Resource):
    @endpoint("GET", "/versions", "viewer")
    def find(
        self, project: str | None = None, machine: str | None = None, cursor: Cursor | None = None, limit: PageSize = 50
    ) -> Page[Version]:
        """Each machine's versions, newest first."""
        with self.backend.database.read() as tx:
            return offset_page(versions.history(tx, project, machine), cursor, limit)

    @endpoint("GET", "/versions/live", "viewer")
    def live(self, project: str, machine: str) -> Version:
        """A machine's live version."""
        with self.backend.database.read() as tx:
            return versions.live(tx, project, machine)

    @endpoint("POST", "/versions/first", "member")
    def ensure_first(self, tree: WorkingTree) -> Version:
        """Make these files v1 if the machine has no version. Gives the live version."""
        with self.backend.database.write() as tx:
            snapshots.require_snapshot(tx, tree.machine.snapshot)
            versions.ensure_first(tx, tree.project, tree.machine, self.member.name)
            return versions.live(tx, tree.project, tree.machine.name)

    @endpoint("POST", "/versions/commit", "member", repeatable=False)
    def commit(self, request: Commit) -> Version:
        """Make a candidate the live version. It needs the gate's `better` against the version that it replaces."""
        with self.backend.database.write() as tx:
            live = versions.live(tx, request.project, request.machine, request.live)
            objection: str | None
            if isinstance(request.source, Manifest):
                snapshots.require_snapshot(tx, request.source.snapshot)
                project, manifest, candidate_id = request.project, request.source, None
                objection = "It was never put through the gate."
            else:
                candidate = candidates.get(tx, request.source)
                project, manifest, candidate_id = candidate.project, candidate.manifest, candidate.id
                objection = candidate.objection(live.manifest.snapshot)
            if (project, manifest.name) != (live.project, live.machine):
                raise MachineError(f"That is a change to {manifest.name} in project {project}, not to {live.machine}.")
            objections = " ".join(filter(None, (objection, request.objection))) or None
            if objections and not request.force:
                raise Conflict(objections)
            return versions.add(tx, live, manifest, self.member.name, candidate_id, objections)

    @endpoint("POST", "/versions/revert", "member", repeatable=False)
    def revert(self, request: Move) -> Version:
        """Make live again the version that the live one replaced."""
        with self.backend.database.write() as tx:
            live = versions.live(tx, request.project, request.machine, request.live)
            return versions.revert(tx, live, self.member.name)

    @endpoint("GET", "/candidates", "viewer")
    def candidates(
        self,
        project: str | None = None,
        machine: str | None = None,
        job: str | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> Page[Candidate]:
        """Candidates with the gate's decisions, newest first."""
        with self.backend.database.read() as tx:
            return candidates.find(tx, cursor, limit, project=project, machine=machine, job=job)

    @endpoint("GET", "/candidates/{candidate}", "viewer")
    def candidate(self, candidate: str) -> Candidate:
        """One candidate, by its id or the start of it."""
        with self.backend.database.read() as tx:
            return candidates.get(tx, candidate)

    @endpoint("GET", "/attempts/next", "viewer")
    def next_attempt(self, project: str, machine: str, cases: Digest) -> NextAttempt:
        """The k that a new candidate would have against the live version, on this set of held-out cases."""
        with self.backend.database.read() as tx:
            live = versions.live(tx, project, machine).manifest.snapshot
            return NextAttempt(attempt=candidates.attempt(tx, project, machine, live, cases))
