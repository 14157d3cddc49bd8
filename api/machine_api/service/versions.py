"""These operations read and change versions, and read candidates."""

import re
from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName
from machine_core.records.base import Digest, Record
from machine_core.records.errors import Conflict, MachineError
from machine_core.records.text import excerpt
from machine_workers.store.database.lookup import Cursor, Page, PageSize, offset_page
from machine_workers.store.improve import candidates, history
from machine_workers.store.improve.candidates import Candidate
from machine_workers.store.improve.history import VersionHistory
from machine_workers.store.versions import snapshots, versions
from machine_workers.store.versions.versions import Version, VersionNote, undoing

VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]

_UNMEASURED = "It was never put through the gate."


class WorkingTree(VersionNote):
    project: ProjectName
    machine: Manifest = Field(description="Upload its snapshot first.")


class Move(Record):
    project: ProjectName
    machine: MachineName
    live: int = Field(description="The version to replace. If another is live by now, nothing is changed.")


class Revert(Move):
    to: VersionNumber | None = Field(None, description="By default, the version that the live one replaced.")


class Commit(Move, VersionNote):
    source: str | Manifest = Field(description="A candidate's id, or an uploaded snapshot that was never measured.")
    objection: str | None = Field(None, max_length=2000, description="What the client saw against it.")
    force: bool = Field(False, description="Override any objection, and record it on the version.")
    allow_undo: bool = Field(False, description="It may drop a live criterion, or put back an older version's file.")


class Undoing(Record):
    objection: str | None = Field(description="What it would take back from the live version, if anything.")


class NextAttempt(Record):
    attempt: int


def how_to_catch_up(machine: str, command: str) -> str:
    return (
        f"To catch up, `git pull`, or put your edits aside and run `machine checkout {machine}`; then propose again. "
        f"If you mean it: machine {command} {machine} --allow-undo"
    )


class Versions(Resource):
    @endpoint("GET", "/versions", "viewer")
    def find(
        self, project: str | None = None, machine: str | None = None, cursor: Cursor | None = None, limit: PageSize = 50
    ) -> Page[Version]:
        """List each machine's versions, newest first."""
        with self.backend.database.read() as tx:
            return offset_page(versions.history(tx, project, machine), cursor, limit)

    @endpoint("GET", "/versions/history", "viewer")
    def history(self, project: str, machine: str) -> VersionHistory:
        """Give a machine's versions with their scores, and the candidates that they came from."""
        with self.backend.database.read() as tx:
            return history.of_machine(tx, self.backend.usual, project, machine)

    @endpoint("GET", "/versions/live", "viewer")
    def live(self, project: str, machine: str) -> Version:
        """Give a machine's live version."""
        with self.backend.database.read() as tx:
            return versions.live(tx, project, machine)

    @endpoint("POST", "/versions/first", "member")
    def ensure_first(self, tree: WorkingTree) -> Version:
        """Commit these files as v1, unmeasured, if the machine has no version. Return the live version."""
        history = {"forced": _UNMEASURED, "message": tree.message, "git_commit": tree.git_commit}
        with self.backend.database.write() as tx:
            snapshots.require_snapshot(tx, tree.machine.snapshot)
            versions.ensure_first(tx, tree.project, tree.machine, self.member.name, **history)
            return versions.live(tx, tree.project, tree.machine.name)

    @endpoint("GET", "/versions/numbered", "viewer")
    def get(self, project: str, machine: str, number: VersionNumber) -> Version:
        """Give one version of a machine."""
        with self.backend.database.read() as tx:
            return versions.get(tx, project, machine, number)

    def chosen(self, project: str, machine: str, version: int | str) -> Version:
        """Find a version as people name it: "live", 3 or "v3"."""
        if version == "live":
            return self.live(project, machine)
        if not (number := re.fullmatch("v?([1-9][0-9]{0,8})", str(version))):
            raise MachineError(f"A version is `live` or a number, not {excerpt(str(version))!r}.")
        return self.get(project, machine, int(number[1]))

    @endpoint("POST", "/versions/undoing", "member")
    def undoing(self, tree: WorkingTree) -> Undoing:
        """Say whether these files drop a live criterion, or put back an older version's file. Nothing is changed."""
        with self.backend.database.read() as tx:
            return Undoing(objection=undoing(tx, tree.project, tree.machine, tree.machine.snapshot))

    @endpoint("POST", "/versions/commit", "member", repeatable=False)
    def commit(self, request: Commit) -> Version:
        """Make a candidate the live version. It must have passed the gate against the version that it replaces."""
        with self.backend.database.read() as tx:  # this reads many snapshots, so not under the writers' lock
            live = versions.live(tx, request.project, request.machine, request.live)
            objection: str | None
            if isinstance(request.source, Manifest):
                snapshots.require_snapshot(tx, request.source.snapshot)
                project, manifest, candidate_id = request.project, request.source, None
                objection, base = _UNMEASURED, manifest.snapshot
            else:
                candidate = candidates.get(tx, request.source, self.backend.usual)
                project, manifest, candidate_id = candidate.project, candidate.manifest, candidate.id
                objection, base = candidate.objection(live.manifest.snapshot), candidate.base
            if (project, manifest.name) != (live.project, live.machine):
                raise MachineError(f"That is a change to {manifest.name} in project {project}, not to {live.machine}.")
            undone = None if request.allow_undo else undoing(tx, project, manifest, base)
        objections = " ".join(filter(None, (objection, request.objection, undone))) or None
        if objections and not request.force:
            raise Conflict(f"{objections} {how_to_catch_up(live.machine, 'commit')}" if undone else objections)
        if objections:
            self.member.require(self.backend.settings.override_role, "force a commit")
        with self.backend.database.write() as tx:
            live = versions.live(tx, request.project, request.machine, request.live)
            return versions.add(tx, live, manifest, self.member.name, candidate_id, objections, request)

    @endpoint("POST", "/versions/revert", "member", repeatable=False)
    def revert(self, request: Revert) -> Version:
        """Make another version live again."""
        self.member.require(self.backend.settings.override_role, "revert")
        with self.backend.database.write() as tx:
            live = versions.live(tx, request.project, request.machine, request.live)
            return versions.revert(tx, live, self.member.name, request.to)

    @endpoint("GET", "/candidates", "viewer")
    def candidates(
        self,
        project: str | None = None,
        machine: str | None = None,
        job: str | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> Page[Candidate]:
        """List candidates with the gate's decisions, newest first."""
        with self.backend.database.read() as tx:
            return candidates.find(tx, self.backend.usual, cursor, limit, project=project, machine=machine, job=job)

    @endpoint("GET", "/candidates/{candidate}", "viewer")
    def candidate(self, candidate: str) -> Candidate:
        """Give one candidate, by its id or the start of it."""
        with self.backend.database.read() as tx:
            return candidates.get(tx, candidate, self.backend.usual)

    @endpoint("GET", "/attempts/next", "viewer")
    def next_attempt(self, project: str, machine: str, cases: Digest, against: Digest | None = None) -> NextAttempt:
        """Give the k that a new candidate would have on these held-out cases, against this snapshot or the live one."""
        with self.backend.database.read() as tx:
            live = against or versions.live(tx, project, machine).manifest.snapshot
            return NextAttempt(attempt=candidates.attempt(tx, project, machine, live, cases))
