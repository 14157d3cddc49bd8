"""A run's own sandbox, which lasts as long as the run."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.paths import tree_problem
from machine_core.records.text import well_formed
from machine_core.sandbox.backend import CommandSlot
from machine_core.sandbox.bubblewrap.command_line import SCRATCH_MOUNTS, command_line, empty_folder, sandbox_user
from machine_core.sandbox.bubblewrap.disk import overflow
from machine_core.sandbox.bubblewrap.hosting import HostingSandbox, hosting_options, run_watched
from machine_core.sandbox.bubblewrap.probe import require_isolation
from machine_core.sandbox.bubblewrap.process import KILLED, ready_process, run_on_host
from machine_core.sandbox.bubblewrap.watch import excess
from machine_core.sandbox.folder import MOUNT_POINT, Folder
from machine_core.sandbox.limits import DEFAULT_LIMITS, Limits
from machine_core.sandbox.protocol import CommandResult, Hosting, InspectableSandbox
from machine_core.sandbox.scratch import scratch_folder


@contextmanager
def open_sandbox(
    files: Mapping[str, str], command_slot: CommandSlot = nullcontext, limits: Limits = DEFAULT_LIMITS
) -> Iterator[InspectableSandbox]:
    """A fresh sandbox holding these files. `command_slot` is held while a command runs, and only then."""
    if problem := tree_problem(files):
        raise MachineError(f"These files cannot go in a sandbox: {problem}.")
    path = tempfile.mkdtemp(prefix="sandbox-", dir=scratch_folder())
    try:
        with suppress(OSError):  # where root cannot give a folder away, it cannot isolate commands either
            os.chown(path, *sandbox_user())
        folder = Folder(path)
        with closing(_OwnSandbox(folder, command_slot, limits)) as sandbox:
            for name, text in files.items():
                folder.write(name, well_formed(text).encode())
            yield sandbox
    finally:
        shutil.rmtree(path, ignore_errors=True)


class _OwnSandbox(HostingSandbox):
    """Each command gets a copy of the folder in a tmpfs, the one quota open to an ordinary user.

    Our descriptor keeps that tmpfs alive after the command, and it becomes the folder.
    """

    def _write(self, path: str, content: bytes) -> None:
        planned = {entry.path: entry for entry in self._folder.entries()}
        planned |= {entry.path: entry for entry in self._folder.plan(path, len(content))}
        if reason := overflow(planned.values(), self._limits):
            raise TooLarge(f"{path!r:.200} was not written: the folder would hold {reason}.")
        self._folder.write(path, content)

    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult:
        require_isolation()
        limits, mounts = self._limits, [MOUNT_POINT, *SCRATCH_MOUNTS]
        options, user = [*empty_folder(limits), *hosting_options(hosting)], sandbox_user()
        line = command_line(command, args, options, user, limits, with_input=bool(hosting))
        with ready_process(line) as process:
            spare = Folder(f"{process.root}{MOUNT_POINT}")
            try:
                _copy(self._folder, spare)
                result = run_watched(
                    process, hosting, user, timeout, limits.output_bytes, lambda: excess(process.root, mounts, limits)
                )
                if reason := overflow(spare.entries_made_readable(), limits):
                    note = f"\n[The command's changes were undone: it left {reason}.]\n"
                    return replace(result, exit_code=KILLED, stderr=result.stderr + note)
                self._folder, spare = spare, self._folder
                return result
            finally:
                spare.close()


def _copy(source: Folder, target: Folder) -> None:
    descriptors = [source.descriptor, target.descriptor]
    folders = [f"/proc/self/fd/{descriptor}/." for descriptor in descriptors]
    command = ["cp", "-R", "-P", "--preserve=mode,ownership,timestamps,links", *folders]
    run_on_host(command, "The files could not be put in the sandbox", pass_fds=descriptors, env={"PATH": os.defpath})
