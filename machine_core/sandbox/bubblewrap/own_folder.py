"""A run's own sandbox lasts as long as the run. It can host an agent's program, which reaches only one port."""

import math
import os
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.files import tree_problem
from machine_core.records.text import well_formed
from machine_core.sandbox.backend import DEFAULT_LIMITS, CommandSlot, Limits
from machine_core.sandbox.bubblewrap.command_line import (
    SCRATCH_MOUNTS,
    User,
    as_options,
    command_line,
    empty_folder,
    require_isolation,
    sandbox_user,
)
from machine_core.sandbox.bubblewrap.process import SandboxProcess, ready_process
from machine_core.sandbox.bubblewrap.watch import excess, overflow
from machine_core.sandbox.commands import KILLED, run_on_host
from machine_core.sandbox.folder import MOUNT_POINT, Folder
from machine_core.sandbox.folder_sandbox import FolderSandbox
from machine_core.sandbox.networks import listen_inside
from machine_core.sandbox.protocol import CommandResult, Hosting, InspectableSandbox
from machine_core.sandbox.scratch import scratch_folder

HOME = "/tmp/home"


class HostingSandbox(FolderSandbox):
    """Its `run_command` can also run an agent's program."""

    def run_hosted(self, command: str, args: Sequence[str], hosting: Hosting) -> CommandResult:
        with self._turn():
            return self.run_command(command, args, math.inf, hosting)

    @abstractmethod
    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult: ...


def hosting_options(hosting: Hosting | None, home: str = HOME) -> list[str]:
    return as_options({"HOME": home, **hosting.variables} if hosting else {})


def run_watched(
    process: SandboxProcess,
    hosting: Hosting | None,
    user: User,
    timeout: float,
    most_output: int,
    excess: Callable[[], str | None],
    home_inside: str = HOME,
) -> CommandResult:
    if not hosting:
        return process.run(timeout, most_output, excess)
    home = Path(f"{process.root}{home_inside}")
    home.mkdir(exist_ok=True)
    os.chown(home, *user)
    with closing(Folder(str(home))) as folder:
        for path, content in hosting.home.items():
            folder.write(path, content)
    hosting.serve(listen_inside(process.id, hosting.port))
    return process.run(
        timeout, most_output, lambda: "its run has ended" if hosting.is_unwanted() else excess(), hosting.input
    )


@contextmanager
def open_sandbox(
    files: Mapping[str, str], command_slot: CommandSlot = nullcontext, limits: Limits = DEFAULT_LIMITS
) -> Iterator[InspectableSandbox]:
    """Open a fresh sandbox that holds these files. `command_slot` is held while a command runs, and only then."""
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
