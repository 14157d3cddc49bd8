"""In a container, a run's processes, users and installed packages last from one command to the next."""

import gzip
import io
import math
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from machine_core.records.environment import Environment, Phase
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.faults import SetupFault
from machine_core.records.files import FileState
from machine_core.records.limits import MAX_CASE_BYTES, MIB
from machine_core.records.packing import tar_of
from machine_core.records.text import excerpt, well_formed
from machine_core.sandbox.backend import DEFAULT_LIMITS, CommandSlot, Limits, Progress, SandboxFault
from machine_core.sandbox.bubblewrap.programs import is_system, programs_for
from machine_core.sandbox.changes import CACHES
from machine_core.sandbox.commands import ONCE_SETTLED, require_runnable, text_in
from machine_core.sandbox.containers.container import ROOT, Container, as_options
from machine_core.sandbox.containers.engine import controllers_of
from machine_core.sandbox.containers.images import built_image
from machine_core.sandbox.containers.listing import ListedChanges, Listing
from machine_core.sandbox.containers.network import NAME_SERVER, way_out
from machine_core.sandbox.environments.access import with_host_variables
from machine_core.sandbox.environments.cache import Layer
from machine_core.sandbox.environments.layers import LINKS, python_path
from machine_core.sandbox.environments.settings import EnvironmentSettings
from machine_core.sandbox.folder_sandbox import BULKY_FOLDERS
from machine_core.sandbox.networks import listen_inside
from machine_core.sandbox.protocol import Changes, CommandResult, EnvironmentSandbox, FileEntry, Hosting
from machine_core.sandbox.scratch import scratch_folder

_ONLY_FOR_TASKS = 'Only a Harbor task or a SWE-bench row runs in a container. Remove "container" from the environment.'
_FILE_SECONDS = 60
_NOT_FOUND = 44
_IF_IT_EXISTS = f'[ -e "$0" ] || exit {_NOT_FOUND}; '
_WRITE = 'mkdir -p "${0%/*}/" && cat >"$0" && { [ -z "$1" ] || chmod +x "$0" 2>/dev/null || :; }'
_SKIPPED = "|".join(["/proc", "/sys", "/dev", *(f"*/{name}" for name in sorted({*CACHES, *BULKY_FOLDERS}))])
# Some images have no `find`.
_LIST = f"""\
walk() {{
  if [ ! -d "$1" ] || [ "$2" -a -L "$1" ]; then [ ! -e "$1" -a ! -L "$1" ] || printf '%s\\0' "$1"; return; fi
  for one in "${{1%/}}"/* "${{1%/}}"/.[!.]* "${{1%/}}"/..?*; do
    case $one in {_SKIPPED}) ;; *) walk "$one" inside;; esac
  done
}}
walk "$0"
"""
_SYSTEM = {"bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "libx32", "logs", "proc", "run", "sbin", "sys"}
_SYSTEM |= {"tmp", "usr", "var"}


@contextmanager
def open_container(
    engine: str,
    environment: Environment,
    files: Mapping[str, str],
    command_slot: CommandSlot,
    progress: Progress,
    agent: Sequence[str] = (),
) -> Iterator[EnvironmentSandbox]:
    """`agent` is the command that will be hosted there. Its programs can be mounted only at the start."""
    settings = EnvironmentSettings.read()
    limits, controllers = _limits(environment, settings), controllers_of(engine) or set()
    if unlimited := {"memory", "pids"} - controllers:
        raise SandboxFault(
            f"{engine} cannot limit a container's {min(unlimited)} here. Run the worker as root, or on cgroup v2 "
            "with the controllers delegated to its user."
        )
    with ExitStack() as held:
        layer = held.enter_context(built_image(engine, environment, settings, progress))
        assert layer.image
        variables = {name: layer.variables[name] for name in environment.variables}
        variables |= with_host_variables(environment.task_variables, environment.access)
        options = [*as_options(variables), *(held.enter_context(_programs_of(agent)) if agent else ())]
        if environment.cpus and "cpu" in controllers:  # An ordinary user often lacks that one.
            options.append(f"--cpus={min(environment.cpus, os.cpu_count() or 1)}")
        services = [*(layer.entrypoint if environment.entrypoint else ()), "sh", "-c", "sleep infinity"]
        progress("")
        container = held.enter_context(closing(Container(engine, layer.image.tag, options, services, limits)))
        layer = layer.model_copy(update={"variables": layer.variables | variables})
        sandbox = _ContainerSandbox(container, environment, layer, settings, command_slot, progress)
        with closing(sandbox):
            sandbox.start(files)
            yield sandbox


def _limits(environment: Environment, settings: EnvironmentSettings) -> Limits:
    """A container's files are on disk, so it may have all the room that it asks for."""
    usual = replace(DEFAULT_LIMITS, memory_bytes=settings.memory_mb * MIB)
    limits = settings.limits_for(environment, usual)
    return replace(limits, disk_bytes=(environment.disk_mb or settings.disk_mb) * MIB, processes=settings.processes)


@contextmanager
def _programs_of(agent: Sequence[str]) -> Iterator[list[str]]:
    """The image's own system folders stay as they are, so a program of the worker's runs on the image's libraries."""
    programs = programs_for(agent[0], agent[1:])
    folders = [folder for folder in programs.folders if not is_system(folder)]
    concealed = [folder for folder in programs.concealed if any(map(folder.is_relative_to, folders))]
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as own:
        for name in ("links", "empty"):
            Path(own, name).mkdir()
        for name, file in programs.links.items():
            Path(own, "links", name).symlink_to(file)
        mounts = {f"{own}/links": LINKS, **{str(folder): str(folder) for folder in folders}}
        yield [
            "--security-opt=label=disable",  # SELinux would let the container read none of these.
            *(f"--volume={outside}:{inside}:ro" for outside, inside in mounts.items()),
            *(f"--volume={own}/empty:{folder}:ro" for folder in concealed),
        ]


class _ContainerSandbox(EnvironmentSandbox):
    def __init__(
        self,
        container: Container,
        environment: Environment,
        layer: Layer,
        settings: EnvironmentSettings,
        command_slot: CommandSlot,
        progress: Progress,
    ) -> None:
        self.workdir = posixpath.normpath(layer.workdir)
        self.health_check = layer.health_check
        self._has_services = environment.entrypoint and layer.entrypoint
        self._container = container
        self._environment = environment
        self._path = layer.variables["PATH"]
        self._settings = settings
        self._command_slot = command_slot
        self._progress = progress
        self._user: str | None = None
        self._network: ExitStack | None = None
        self._at_start = Listing()
        self._is_closed = False

    def start(self, files: Mapping[str, str]) -> None:
        resolver = f"echo nameserver {NAME_SERVER} >/etc/resolv.conf" if self._environment.access.network else ":"
        if (made := self.exec_as_root(f'mkdir -p "$0" && {resolver}', self.workdir)).exit_code:
            raise SandboxFault(f"An image needs sh, cat and mkdir: {excerpt(made.stderr, 300)}")
        self._list_into(self._at_start)
        self.enter(Phase(network=self._environment.network))
        for path, text in files.items():
            self.write(path, text)
        self._container.start_services()
        if self._has_services:
            self.exec_as_root(ONCE_SETTLED, "sh", "true")

    def close(self) -> None:
        self._is_closed = True
        self.enter(Phase())
        self._at_start.close()

    def enter(self, phase: Phase) -> None:
        self._user = phase.user
        is_connected = phase.network and self._environment.access.network
        if is_connected and not self._network:
            if not self._settings.allow_network:
                raise SetupFault(
                    "This team forbids tasks the network (MACHINE_ENV_ALLOW_NETWORK). Leave out --allow-network."
                )
            network = ExitStack()
            network.enter_context(way_out(self._container.process, self._settings.reachable))
            self._network = network
        elif self._network and not is_connected:
            self._network.close()
            self._network = None

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult:
        require_runnable(command, args, timeout, self._environment.longest_command)
        with self._command_slot():
            return self._run([command, *args], timeout)

    def exec_as_root(self, script: str, *args: str) -> CommandResult:
        return self._open.run_script(script, args, ROOT)[0]

    def run_hosted(self, command: str, args: Sequence[str], hosting: Hosting) -> CommandResult:
        """The agent gets the user's real home folder, since a task may ask for files there."""
        home = self._file_operation("~", 'printf %s "$HOME"').decode(errors="replace")
        for path, content in hosting.home.items():
            try:
                self._write(posixpath.join(home, path), content)
            except MachineError as error:
                raise SandboxFault(f"The agent's settings have no place in the container. {error}") from None
        hosting.serve(listen_inside(self._container.process, hosting.port))
        variables = {"PATH": f"{self._path}:{python_path()}", **hosting.variables}
        return self._run([command, *args], math.inf, hosting.is_unwanted, variables=variables, input=hosting.input)

    def read(self, path: str) -> str:
        script = f'{_IF_IT_EXISTS}head -c {MAX_CASE_BYTES + 1} "$0"'
        return text_in(path, self._file_operation(path, script))

    def open(self, path: str) -> BinaryIO:
        return io.BytesIO(self._file_operation(posixpath.join("/", path), f'{_IF_IT_EXISTS}cat "$0"'))

    def write(self, path: str, text: str) -> None:
        self._write(path, well_formed(text).encode())

    def _write(self, path: str, content: bytes) -> None:
        words = ["sh", "-c", _WRITE, posixpath.join(self.workdir, path), "executable" * content.startswith(b"#!")]
        _require_done(path, self._run(words, _FILE_SECONDS, input=content))

    def unpack(self, packed: str, folder: str) -> None:
        self.exec_as_root('mkdir -p "$0"', folder)
        if not self._container.unpack(gzip.decompress(tar_of(packed)), folder):
            raise MachineError(f"Files cannot be put in {folder}.")

    def list(self, path: str = ".") -> list[str]:
        found = self._file_operation(path, _IF_IT_EXISTS + _LIST).decode(errors="replace").split("\0")[:-1]
        return sorted(posixpath.normpath(name).removeprefix(self.workdir.rstrip("/") + "/") for name in found)

    def entries(self) -> Iterator[FileEntry]:
        raise SandboxFault(_ONLY_FOR_TASKS)

    def restore(self, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
        raise SandboxFault(_ONLY_FOR_TASKS)

    @contextmanager
    def changes(self) -> Iterator[Changes]:
        with closing(Listing()) as now:
            self._list_into(now)
            yield ListedChanges(self.workdir, self._at_start, now)

    def _list_into(self, listing: Listing) -> None:
        folders = [self.workdir]
        if self.workdir == "/":
            folders = [f"/{name}" for name in self.exec_as_root("ls /").stdout.splitlines() if name not in _SYSTEM]
        for folder in self.exec_as_root('for f; do [ -d "$f" ] && echo "$f"; done', "sh", *folders).stdout.splitlines():
            with self._container.packed(folder) as packed:
                listing.add(folder, packed)

    def _file_operation(self, path: str, script: str) -> bytes:
        result, content = self._open.run_script(script, [posixpath.join(self.workdir, path)], self._user)
        _require_done(path, result)
        return content

    def _run(
        self, words: Sequence[str], timeout: float, is_unwanted: Callable[[], bool] = lambda: False, **how: Any
    ) -> CommandResult:
        def excess() -> str | None:
            self._progress("")
            return "its run has ended" if is_unwanted() else None

        return self._open.run(words, timeout, excess, workdir=self.workdir, user=self._user, **how)

    @property
    def _open(self) -> Container:
        if self._is_closed:
            raise MachineError("This sandbox's run has ended. Use a sandbox only during the call that gives it.")
        self._progress("")
        return self._container


def _require_done(path: str, result: CommandResult) -> None:
    if result.exit_code == _NOT_FOUND:
        raise NotFound(f"{path!r:.200} does not exist.")
    if result.exit_code:
        raise MachineError(f"{path!r:.200}: {excerpt(result.stderr, 300)}")
