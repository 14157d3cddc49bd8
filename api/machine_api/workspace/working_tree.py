"""A snapshot's files are written into the working tree without losing edits or reaching through links unasked."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from machine_core.definition.snapshot import Snapshot
from machine_core.definition.workspace import Workspace
from machine_core.records.base import new_id
from machine_core.records.errors import Conflict
from machine_core.records.text import excerpt, printable

_MOST_NAMED = 5


@dataclass(frozen=True)
class Rewrite:
    """This holds what it takes to make some paths of the working tree match a snapshot."""

    workspace: Workspace
    files: dict[str, bytes | None]  # None deletes
    edited: list[str]  # those of `files` whose present content is stored nowhere

    @classmethod
    def to_match(
        cls, workspace: Workspace, target: Snapshot, paths: Iterable[str], stored: Iterable[Snapshot]
    ) -> "Rewrite":
        """A file that is as one of `stored` has it may be replaced. They are read only as far as needed."""
        present = {path: _read(workspace.machines / path) for path in paths}
        files = {path: target.files.get(path) for path in present if present[path] != target.files.get(path)}
        edited = [path for path in files if present[path] is not None]
        others = iter(stored)
        while edited and (other := next(others, None)):
            edited = [path for path in edited if other.files.get(path) != present[path]]
        return cls(workspace, files, edited)

    def require_no_edits(self, remedy: str) -> None:
        if self.edited:
            raise Conflict(f"That would overwrite your edits to {named(self.edited)}. {remedy}")

    def without(self, paths: Iterable[str]) -> "Rewrite":
        left_out = set(paths)
        files = {path: data for path, data in self.files.items() if path not in left_out}
        return Rewrite(self.workspace, files, [path for path in self.edited if path in files])

    @property
    def outside(self) -> dict[str, str]:
        """Say what would be done to each file that a link leads to, outside the folder of the machine's family."""
        machines = self.workspace.machines
        return {
            path: f"{'delete' if content is None else 'write'} {place}"
            for path, content in self.files.items()
            if not (place := self._place(path)).is_relative_to((machines / path.partition("/")[0]).resolve())
        }

    def apply(self, *, through_links: bool = False) -> list[str]:
        """Return the changed paths. Every file is first written beside its place, so a full disk changes none."""
        if not through_links and (outside := self.outside):
            raise Conflict(f"Nothing was written, since through links that would:{listed(outside)}")
        staged: dict[Path, Path] = {}
        try:
            for path, content in self.files.items():
                if content is not None:
                    place = self._place(path)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    staged[place] = place.with_name(f".{new_id()}")
                    staged[place].write_bytes(content)
                    if place.exists():
                        shutil.copymode(place, staged[place])
            for place, draft in staged.items():
                draft.replace(place)
        finally:
            for draft in staged.values():
                draft.unlink(missing_ok=True)
        for path, content in self.files.items():
            if content is None:
                self._place(path).unlink(missing_ok=True)
        return list(self.files)

    def _place(self, path: str) -> Path:
        """Follow every link, except that deleting a file which is itself a link removes only the link."""
        place = self.workspace.machines / path
        return place.parent.resolve() / place.name if self.files[path] is None else place.resolve()


def listed(changes: dict[str, str]) -> str:
    return "".join(f"\n  {printable(change)}" for change in changes.values())


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def named(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(excerpt(f"machines/{path}", 120) for path in paths[:_MOST_NAMED]) + more
