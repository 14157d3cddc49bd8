"""This moves a machine's live version, and keeps the working tree in step with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from machine_api.client import Client
from machine_api.service.improve_records import Candidate
from machine_api.service.records import Version, every
from machine_api.service.versions import Commit, Revert, WorkingTree, how_to_catch_up
from machine_api.workspace.git import head
from machine_api.workspace.working_tree import Rewrite, listed, named
from machine_core.definition.machine import check_name
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, capture, differing_paths, lineage
from machine_core.records.errors import Conflict, MachineError, NotFound

_FORCE_REMEDY = "Put them aside first, or give --force to overwrite them."


class Refused(Conflict):
    """The gate, or a change made since it decided, stands against a commit."""


@dataclass(frozen=True)
class Moved:
    version: Version
    written: list[str]
    differing: list[str]  # where the working tree is still unlike the version
    left_outside: dict[str, str]  # what was not done to the files that links lead to


class Versioning:
    """This works on the versions of one machine.

    Only its own folder is written, since an ancestor has versions of its own. Files that the folder links to are
    written only if `confirm` says yes.
    """

    def __init__(self, client: Client, name: str, confirm: Callable[[str], bool] = lambda question: False) -> None:
        self.client = client
        self._confirm = confirm
        self._project = client.workspace.project
        self._versions = client.service.versions
        try:
            self.name = client.workspace.resolve(name)
        except NotFound:
            if not self._versions.find(self._project, name, limit=1).items:
                raise
            self.name = check_name(name)  # a teammate's, not yet checked out

    def live(self) -> Version:
        return self._versions.live(self._project, self.name)

    def live_or_none(self) -> Version | None:
        try:
            return self.live()
        except NotFound:
            return None

    def require_no_undoing(self, tree: Manifest) -> None:
        if objection := self._versions.undoing(WorkingTree(project=self._project, machine=tree)).objection:
            remedy = how_to_catch_up(self.name, "propose")
            raise Conflict(f"The working tree would undo part of the live version. {objection} {remedy}")

    def history(self) -> Iterator[Version]:
        return every(lambda cursor: self._versions.find(self._project, self.name, cursor))

    def candidates(self) -> Iterator[Candidate]:
        return every(lambda cursor: self._versions.candidates(self._project, self.name, cursor=cursor))

    def edits(self, snapshot: str) -> list[str]:
        """Say where the working tree differs from a snapshot."""
        tree = self._tree()
        return [] if tree.hash == snapshot else differing_paths(tree, self._snapshot(snapshot))

    def commit(
        self,
        candidate_id: str | None = None,
        *,
        force: bool = False,
        allow_undo: bool = False,
        message: str | None = None,
    ) -> Moved:
        """By default, commit the newest pending candidate."""
        live = self.live()
        pending = (candidate for candidate in self.candidates() if candidate.status == "pending")
        candidate = self._versions.candidate(candidate_id) if candidate_id else next(pending, None)
        if candidate is None:
            raise Refused(f"{self.name} has no pending candidate. Make one with `machine propose` or `optimize`.")
        if (candidate.project, candidate.machine) != (self._project, self.name):
            raise MachineError(f"Candidate {candidate.id} is of {candidate.machine} in project {candidate.project}.")
        base, target, tree = self._snapshot(candidate.base), self._snapshot(candidate.manifest.snapshot), self._tree()
        changed = [path for path in differing_paths(tree, target) if tree.files.get(path) != base.files.get(path)]
        objection = f"The machine has changed since it was measured, in {named(changed)}." if changed else None
        rewrite = self._rewrite(target, differing_paths(base, target), base)
        how = {"objection": objection, "force": force, "allow_undo": allow_undo, "message": message}
        version = self._commit(live, f"Candidate {candidate.id}", source=candidate.id, **how)
        return self._moved(version, rewrite.without(rewrite.edited))

    def commit_edits(self, *, force: bool, allow_undo: bool = False, message: str | None = None) -> Moved:
        """Commit the working tree, unmeasured."""
        if not (live := self.live_or_none()):
            return self._moved(self._commit_first(force, message))
        if not self.edits(live.manifest.snapshot):
            raise MachineError(f"There are no edits: the files of {self.name} are those of v{live.number}.")
        machine = self.client.upload(self.client.workspace.load(self.name))
        how = {"force": force, "allow_undo": allow_undo, "message": message}
        return self._moved(self._commit(live, "The working tree", source=machine, **how))

    def _commit_first(self, force: bool, message: str | None) -> Version:
        if not force:
            raise Refused("The working tree was not committed. It was never put through the gate.")
        workspace = self.client.workspace
        machine = self.client.upload(workspace.load(self.name))
        tree = WorkingTree(project=self._project, machine=machine, git_commit=head(workspace), message=message)
        return self._versions.ensure_first(tree)

    def _commit(self, live: Version, subject: str, **how: Any) -> Version:
        git_commit = head(self.client.workspace)
        request = Commit(project=self._project, machine=self.name, live=live.number, git_commit=git_commit, **how)
        try:
            return self._versions.commit(request)
        except Conflict as conflict:
            raise Refused(f"{subject} was not committed. {conflict}") from None

    def revert(self, *, force: bool = False, to: int | None = None) -> Moved:
        """By default, go back to the version that the live one replaced."""
        live = self.live()
        request = Revert(project=self._project, machine=self.name, live=live.number, to=to)
        wanted = self._versions.get(self._project, self.name, to or live.previous or live.number)
        target = self._snapshot(wanted.manifest.snapshot)
        rewrite = self._rewrite(target, differing_paths(self._snapshot(live.manifest.snapshot), target))
        if not force:
            rewrite.require_no_edits(_FORCE_REMEDY)
        return self._moved(self._versions.revert(request), rewrite)

    def checkout(self, *, force: bool = False) -> Moved:
        """A file that no version or candidate ever had is the user's own, and is never deleted."""
        live = self.live()
        target = self._snapshot(live.manifest.snapshot)
        paths = differing_paths(self._tree(), target)
        untracked = {path for path in self._rewrite(target, paths).edited if path not in target.files}
        rewrite = self._rewrite(target, [path for path in paths if path not in untracked])
        if not force:
            rewrite.require_no_edits(_FORCE_REMEDY)
        return self._moved(live, rewrite)

    def write(self, base: str, revised: str) -> list[str]:
        """Write what a job changed between two snapshots: all of it, or none if that would overwrite an edit."""
        before, after = self._snapshot(base), self._snapshot(revised)
        rewrite = Rewrite.to_match(self.client.workspace, after, differing_paths(before, after), [before])
        rewrite.require_no_edits("Nothing was written.")
        return rewrite.apply()

    def _rewrite(self, target: Snapshot, paths: list[str], *replaceable: Snapshot) -> Rewrite:
        owners = lineage(self.name)
        ours = {owner for owner in owners if not (self.client.workspace.machines / owner / MACHINE_FILE).is_file()}
        ours.add(self.name)  # and the ancestors that are missing, without which it would not load
        own = [path for path in paths if _owner(path, owners) in ours]
        return Rewrite.to_match(
            self.client.workspace, target, own, chain(replaceable, map(self._snapshot, self._stored()))
        )

    def _stored(self) -> Iterator[str]:
        yield from (version.manifest.snapshot for version in self.history())
        yield from (candidate.manifest.snapshot for candidate in self.candidates())

    def _moved(self, version: Version, rewrite: Rewrite | None = None) -> Moved:
        rewrite = rewrite or Rewrite(self.client.workspace, {}, [])
        outside = rewrite.outside
        question = f"Links lead out of the machine's folder. To match v{version.number}, this would:{listed(outside)}"
        is_allowed = bool(outside) and self._confirm(f"{question}\nChange these files?")
        left = {} if is_allowed else outside
        written = rewrite.without(left).apply(through_links=is_allowed)
        return Moved(version, written, self.edits(version.manifest.snapshot), left)

    def _tree(self) -> Snapshot:
        return capture(self.client.workspace.machines, self.name)

    def _snapshot(self, hash: str) -> Snapshot:
        return self.client.service.machines.get_snapshot(hash)


def _owner(path: str, owners: list[str]) -> str | None:
    return next((owner for owner in reversed(owners) if path.startswith(f"{owner}/")), None)
