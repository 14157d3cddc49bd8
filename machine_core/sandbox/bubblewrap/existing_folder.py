"""A sandbox over a person's own project."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.sandbox.backend import CommandSlot
from machine_core.sandbox.bubblewrap.command_line import SCRATCH_MOUNTS, User, command_line, host_folder
from machine_core.sandbox.bubblewrap.disk import Growth
from machine_core.sandbox.bubblewrap.hosting import HostingSandbox, hosting_options, run_watched
from machine_core.sandbox.bubblewrap.probe import require_isolation
from machine_core.sandbox.bubblewrap.process import ready_process
from machine_core.sandbox.bubblewrap.watch import excess
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.folder_sandbox import BULKY_FOLDERS
from machine_core.sandbox.limits import DEFAULT_LIMITS, Limits, in_mib
from machine_core.sandbox.protocol import CommandResult, Hosting, InspectableSandbox


@contextmanager
def open_folder(
    path: Path, command_slot: CommandSlot = nullcontext, limits: Limits = DEFAULT_LIMITS
) -> Iterator[InspectableSandbox]:
    """A sandbox whose files are those of an existing folder, changed in place."""
    path = path.resolve()
    if not path.is_dir():
        raise NotFound(f"There is no folder {path}.")
    if Path.home().resolve().is_relative_to(path):
        raise MachineError(f"Tools would see your whole home folder from {path}. Go to a project's folder first.")
    with closing(_ExistingSandbox(path, command_slot, limits)) as sandbox:
        yield sandbox


class _ExistingSandbox(HostingSandbox):
    def __init__(self, path: Path, command_slot: CommandSlot, limits: Limits) -> None:
        super().__init__(Folder(path, _is_private), command_slot, limits)
        self._path = path

    def _write(self, path: str, content: bytes) -> None:
        if len(content) > self._limits.disk_bytes:
            raise TooLarge(f"{path!r:.200} was not written: it is larger than {in_mib(self._limits.disk_bytes)}.")
        self._folder.write(path, content)

    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult:
        require_isolation()
        limits, status = self._limits, self._path.stat()
        options = [*host_folder(self._path, [*self._private_paths()]), *hosting_options(hosting)]
        user = User(status.st_uid, status.st_gid)
        line = command_line(command, args, options, user, limits, with_input=bool(hosting))
        growth = Growth(self._path, limits)
        with ready_process(line) as process:
            return run_watched(
                process,
                hosting,
                user,
                timeout,
                limits.output_bytes,
                lambda: excess(process.root, SCRATCH_MOUNTS, limits) or growth.excess(),
            )

    def _private_paths(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(self._path):
            for name in filter(_is_private, subfolders + files):
                real = Path(folder, name).resolve()
                if real.exists() and self._path in real.parents:
                    yield str(real.relative_to(self._path))
            subfolders[:] = [name for name in subfolders if not _is_private(name) and name not in BULKY_FOLDERS]


def _is_private(name: str) -> bool:
    is_example = name.endswith((".example", ".sample", ".template"))
    return name in (".env", ".machine") or (name.startswith(".env.") and not is_example)
