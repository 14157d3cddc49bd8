"""A person is shown the code that a model wrote, and approves exactly what was shown."""

from dataclasses import dataclass
from typing import Self

from machine_api.workspace.working_tree import Rewrite
from machine_core.definition.loading import approved, unapproved_paths
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import Snapshot, capture
from machine_core.definition.workspace import Workspace
from machine_core.records.text import printable


@dataclass(frozen=True)
class Review:
    """It covers a machine and its ancestors, none of which is imported."""

    workspace: Workspace
    snapshot: Snapshot

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> Self:
        return cls(workspace, capture(workspace.machines, workspace.resolve(name)))

    @property
    def paths(self) -> list[str]:
        return unapproved_paths(self.snapshot.files)

    @property
    def listing(self) -> str:
        """It shows the instructions too, since they steer an agent that has tools."""
        files = self.snapshot.files
        beside = {f"{path.rpartition('/')[0]}/{INSTRUCTIONS_FILE}" for path in self.paths}
        shown = [*sorted(beside & files.keys()), *self.paths]
        return printable("\n".join(_numbered(path, files[path].decode(errors="replace")) for path in shown))

    @property
    def question(self) -> str:
        return (
            f"Let this code of {self.snapshot.machine} run outside the sandbox, here and on workers, beside the keys?"
        )

    def approve(self) -> None:
        files = {path: approved(self.snapshot.files[path]) for path in self.paths}
        target = Snapshot(machine=self.snapshot.machine, files=files)
        rewrite = Rewrite.to_match(self.workspace, target, files, [self.snapshot])
        rewrite.require_no_edits("The code changed after it was shown, so nothing was approved. Approve it again.")
        rewrite.apply()


def _numbered(path: str, text: str) -> str:
    """Each line gets a margin, so that no line of a file can pass for one of ours."""
    lines = text.removesuffix("\n").split("\n")
    return f"machines/{path}\n" + "".join(f"{number:>4} | {line}\n" for number, line in enumerate(lines, 1))
