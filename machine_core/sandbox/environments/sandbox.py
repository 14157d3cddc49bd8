"""In an environment, a run's sandbox is a whole root of its own, of which only the changes take up room."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import BinaryIO

from machine_core.records.environment import Environment, Phase
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.files import REMOVED, folders_above, tree_problem
from machine_core.records.packing import files_in
from machine_core.sandbox.backend import DEFAULT_LIMITS, CommandSlot, Limits, Progress, SandboxFault
from machine_core.sandbox.bubblewrap.command_line import HANDSHAKE, require_isolation, sandbox_user
from machine_core.sandbox.bubblewrap.own_folder import HostingSandbox, hosting_options, run_watched
from machine_core.sandbox.bubblewrap.process import ready_process
from machine_core.sandbox.bubblewrap.watch import excess, overflow
from machine_core.sandbox.commands import KILLED, ONCE_SETTLED
from machine_core.sandbox.environments.access import with_host_variables
from machine_core.sandbox.environments.layers import LayerStack, built, host_options
from machine_core.sandbox.environments.overlay import SPARE, Overlay
from machine_core.sandbox.environments.settings import EnvironmentSettings
from machine_core.sandbox.networks import allow_low_ports
from machine_core.sandbox.protocol import Changes, CommandResult, EnvironmentSandbox, FileEntry, Hosting

_AGENTS_HOME = "/dev/home"  # it holds the gateway's token, and so is no part of the run's changes
# Set outside, the process limit would count all the user's processes. Shells differ on its letter.
_PREPARE = '{{ ulimit -u {0} || ulimit -p {0}; }} 2>/dev/null; cd "$0" 2>/dev/null || {{ mkdir -p "$0"; cd "$0"; }}; '


@contextmanager
def open_environment(
    environment: Environment,
    files: Mapping[str, str],
    command_slot: CommandSlot = nullcontext,
    progress: Progress = lambda line: None,
    limits: Limits = DEFAULT_LIMITS,
) -> Iterator[EnvironmentSandbox]:
    """Open a fresh copy of the environment, with these files in its working folder. It is built first, if need be."""
    if problem := tree_problem(files):
        raise MachineError(f"These files cannot go in a sandbox: {problem}.")
    require_isolation()
    settings = EnvironmentSettings.read()
    limits = settings.limits_for(environment, limits)
    own = with_host_variables(environment.task_variables, environment.access)
    with (
        built(environment, settings, progress) as layers,
        closing(
            _OverlaySandbox(replace(layers, variables=layers.variables | own), command_slot, progress, limits)
        ) as sandbox,
    ):
        for path, text in files.items():
            sandbox.write(path, text)
        yield sandbox


class _OverlaySandbox(HostingSandbox, EnvironmentSandbox):
    def __init__(self, layers: LayerStack, command_slot: CommandSlot, progress: Progress, limits: Limits) -> None:
        self._overlay = Overlay(layers.cache, layers.layers, limits)
        super().__init__(self._overlay.root, command_slot, limits)
        self._built = layers
        self._progress = progress
        self.workdir = posixpath.join("/", *self._folder.resolve(layers.workdir))

    def _release(self) -> None:
        self._overlay.close()

    def read(self, path: str) -> str:
        return super().read(posixpath.join(self.workdir, path))

    def enter(self, phase: Phase) -> None:
        """Every command is root here, and has no network."""

    def exec_as_root(self, script: str, *args: str) -> CommandResult:
        return self.exec("sh", ["-c", script, *args])

    def unpack(self, packed: str, folder: str) -> None:
        files = {f"{folder}/{path}": (content, is_program) for path, content, is_program in files_in(packed)}
        with self._turn():
            for path, (content, _) in files.items():
                self._write(path, content)
        if programs := [path for path, (_, is_program) in files.items() if is_program]:
            self.exec("chmod", ["+x", *programs])

    def changes(self) -> AbstractContextManager[Changes]:
        return nullcontext(self)

    def _write(self, path: str, content: bytes) -> None:
        path = posixpath.join(self.workdir, path)
        planned = {entry.path: entry for entry in self._overlay.upper.entries()}
        planned |= {entry.path: entry for entry in self._folder.plan(path, len(content))}
        if reason := overflow(planned.values(), self._limits):
            raise TooLarge(f"{path!r:.200} was not written: the changes would be {reason}.")
        self._folder.write(path, content)

    def entries(self) -> Iterator[FileEntry]:
        """A folder that was removed and made again hides what it held without a mark for each, so we compare."""
        with self._turn():
            changed = [entry for entry in self._overlay.upper.entries() if not stat.S_ISCHR(entry.mode)]
            in_both: set[str] = set()
            for path in ["", *(entry.path for entry in changed if entry.kind == "folder")]:
                if not path or (posixpath.dirname(path) in in_both and self._overlay.base.is_folder(path)):
                    in_both.add(path)
                    parts = path.split("/") if path else []
                    gone = set(self._overlay.base.names(parts)).difference(self._folder.names(parts))
                    changed += [FileEntry(posixpath.join(path, name), "special", 0, mode=REMOVED) for name in gone]
            return iter(changed)

    def replaced_by(self, change: FileEntry) -> Iterator[FileEntry]:
        base = self._overlay.base
        if all(map(base.is_folder, folders_above(change.path))) and (entry := base.entry(change.path)):
            if entry.kind != "folder":
                yield entry
            elif change.kind != "folder":
                yield from base.entries(change.path)

    def open_original(self, path: str) -> BinaryIO:
        return self._overlay.base.open(path)

    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult:
        upper = self._overlay.upper
        before = {entry.path: entry for entry in upper.entries()}
        try:
            result = self._run([command, *args], timeout, hosting, before)
        except SandboxFault as fault:
            if hosting or not before:
                raise
            with closing(_OverlaySandbox(self._built, nullcontext, self._progress, self._limits)) as fresh:
                fresh.exec("true")  # which raises if the set-up is at fault
            return CommandResult(126, "", f"[The run's changes have broken its system. {fault}]\n", 0)
        if reason := overflow(upper.entries_made_readable(through=self._folder), self._limits):
            self._shrink(before)
            note = f"\n[The files that the command made were removed: it left {reason}.]\n"
            return replace(result, exit_code=KILLED, stderr=result.stderr + note)
        return result

    def _run(
        self, command: Sequence[str], timeout: float, hosting: Hosting | None, changed: Mapping[str, FileEntry]
    ) -> CommandResult:
        limits, overlay, layers = self._limits, self._overlay, self._built
        options = ["--bind", SPARE, _AGENTS_HOME, *hosting_options(hosting, _AGENTS_HOME)] if hosting else []
        if hosting or layers.is_on_host:
            links = [f"/{path}" for path, entry in changed.items() if entry.kind == "link"]
            path = layers.variables["PATH"]
            options[:0] = host_options(overlay, command, as_base=layers.is_on_host, path=path, links=links)
        script = _PREPARE.format(limits.processes) + HANDSHAKE + ("" if hosting else " </dev/null")
        through = [*layers.entrypoint, "/bin/sh", "-c", ONCE_SETTLED, "sh"] if layers.entrypoint else []
        words = ["/bin/sh", "-c", script, self.workdir, *through, *command]
        with ready_process(overlay.command_line(words, layers.variables, options)) as process:

            def watch() -> str | None:
                self._progress("")
                return excess(process.root, ["/dev/shm"], limits) or self._too_many_files()

            if layers.entrypoint:
                allow_low_ports(process.id)
            return run_watched(process, hosting, sandbox_user(), timeout, limits.output_bytes, watch, _AGENTS_HOME)

    def _too_many_files(self) -> str | None:
        usage, most = os.statvfs(self._overlay.upper.descriptor), self._limits.files
        # The overlay's own marks take inodes too. The count after the command is exact.
        return f"it made more than {most:,} files" if usage.f_files - usage.f_ffree > most * 1.25 + 10 else None

    def _shrink(self, before: Mapping[str, FileEntry]) -> None:
        """Remove what is new, and then, if that is not enough, what has grown."""
        upper, base = self._overlay.upper, self._overlay.base
        kept, new = {""}, []
        for entry in upper.entries_made_readable(through=self._folder):
            if posixpath.dirname(entry.path) in kept:
                if entry.path in before or base.entry(entry.path):
                    kept.add(entry.path)
                else:
                    new.append(entry.path)
        self._overlay.remove(new)
        if overflow(entries := [*upper.entries()], self._limits):
            sizes = {path: entry.size for path, entry in before.items()}
            self._overlay.remove([entry.path for entry in entries if entry.size > sizes.get(entry.path, 0)])

    def list(self, path: str = ".") -> list[str]:
        try:
            found = super().list(posixpath.join(self.workdir, path))
        except NotFound:
            if path != ".":
                raise
            return []  # the first command makes the working folder
        return sorted(f"/{name}".removeprefix(self.workdir.rstrip("/") + "/") for name in found)
