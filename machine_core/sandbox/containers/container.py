"""A container lives for as long as we hold its input open, so it cannot outlive its worker, however that ends."""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from tempfile import gettempdir
from typing import IO

import psutil

from machine_core.records.base import new_id
from machine_core.records.limits import MIB
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Limits, SandboxFault, in_mib
from machine_core.sandbox.commands import KEPT_AT_EACH_END, KILLED, feed, spawn
from machine_core.sandbox.containers.engine import ask, succeeds
from machine_core.sandbox.containers.shells import MANY_COMMANDS, ONE_COMMAND, ContainerShell, NoShell
from machine_core.sandbox.protocol import CommandResult

ROOT = "0"

_CANNOT_RUN = 126
_LARGEST_FILE = 256 * MIB

# This is the first process, which nothing inside can kill. Its arguments start the image's services.
_KEEPER = 'echo; exec >/dev/null 2>&1; read _ || exit; "$@" </dev/null & while read _; do :; done'
_SCRIPT_SECONDS = 60
_DISK_LOOK_SECONDS = 5
_SECONDS_TO_END = 20
_PAUSES_BEFORE_RETRIES = (0.1, 0.5)  # A busy engine may fail once, and that must not be blamed on the run.


class Container:
    def __init__(self, engine: str, image: str, options: Sequence[str], services: Sequence[str], limits: Limits):
        self._engine = engine
        self._limits = limits
        self._name = f"machine-{new_id()}"
        self._ended = threading.Event()
        self._excess: str | None = None
        self._shells: dict[str | None, ContainerShell] = {}  # by user
        self._in_use = threading.Lock()
        no_host_variables = ["--env-host=false", "--http-proxy=false"] if engine == "podman" else []
        self._client = spawn(
            [
                *(engine, "run", f"--name={self._name}", "--interactive", "--rm"),
                *("--pull=never", "--log-driver=none", "--no-healthcheck"),
                *("--network=none", "--cap-drop=NET_RAW", "--hostname=sandbox", "--add-host=sandbox:127.0.0.1"),
                *(f"--memory={limits.memory_bytes}", f"--memory-swap={limits.memory_bytes}"),
                *(f"--pids-limit={limits.processes}", *no_host_variables, *options),
                *("--entrypoint=/bin/sh", image, "-c", _KEEPER, self._name, *services),
            ],
            cwd=gettempdir(),  # If memory runs out, podman leaves a file named "oom" in its working folder.
        )
        assert self._client.stdout and self._client.stderr
        if not self._client.stdout.read(1):
            with self._client:
                complaint = excerpt(self._client.stderr.read().decode(errors="replace")[-400:], 400)
            raise SandboxFault(f"{engine} could not start a container: {complaint}")
        threading.Thread(target=self._watch_disk, name="container-disk", daemon=True).start()

    def start_services(self) -> None:
        assert self._client.stdin
        self._client.stdin.write(b"\n")

    def close(self) -> None:
        self._ended.set()
        with self._client:
            try:
                self._client.communicate(timeout=_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                self._client.kill()
                succeeds(self._engine, "rm", "--force", self._name)
        for shell in self._shells.values():
            shell.close()

    @cached_property
    def process(self) -> int:
        """Give the id of its first process. An engine on another host gives a number that means another here."""
        process = self._inspect(".State.Pid")
        with suppress(psutil.Error):
            if self._name in psutil.Process(process).cmdline():
                return process
        raise SandboxFault(
            f"A network and an agent's command need an engine on the worker's own host, and {self._engine} runs "
            "elsewhere. Install podman beside the worker."
        )

    def run(
        self,
        words: Sequence[str],
        timeout: float,
        excess: Callable[[], str | None],
        *,
        workdir: str = "/",
        user: str | None = None,
        variables: Mapping[str, str] = {},
        input: bytes = b"",
    ) -> CommandResult:
        options = [*["--interactive"] * bool(input), *as_options(variables)]
        try:
            shell = self._shell(user, options, ONE_COMMAND, [workdir, *words])
        except NoShell as complaint:
            return self._refusal(str(complaint))
        with closing(shell):
            feed(shell.pipes, input)
            result = shell.result(timeout, self._limits.output_bytes, KEPT_AT_EACH_END, excess)
        return result if shell.is_sound or not self._has_stopped() else self._refusal(result.stderr)

    def run_script(self, script: str, args: Sequence[str], user: str | None) -> tuple[CommandResult, bytes]:
        """Run a short one of ours, and give the whole of its stdout too. The run may have killed the user's shell."""
        with self._in_use:
            while True:
                is_new = user not in self._shells
                try:
                    shell = self._shells.get(user) or self._shell(user, ["--interactive"], MANY_COMMANDS, [])
                except NoShell as complaint:
                    return self._refusal(str(complaint)), b""
                self._shells[user] = shell
                shell.send(["/bin/sh", "-c", script, *args])
                result = shell.result(_SCRIPT_SECONDS, _LARGEST_FILE, _LARGEST_FILE, lambda: None)
                if not shell.is_sound:
                    self._shells.pop(user).close()
                if shell.is_sound or is_new or result.timed_out:
                    return result, shell.stdout.content()

    def _shell(self, user: str | None, options: Sequence[str], script: str, args: Sequence[str]) -> ContainerShell:
        engine_exec = [self._engine, "exec", *options, *[f"--user={user}"] * bool(user), self._name]
        for pause in _PAUSES_BEFORE_RETRIES:
            with suppress(NoShell):
                return ContainerShell(engine_exec, script, args, self._kill)
            time.sleep(pause)
        return ContainerShell(engine_exec, script, args, self._kill)

    def _kill(self, group: int) -> None:
        succeeds(self._engine, "exec", f"--user={ROOT}", self._name, "/bin/sh", "-c", f"kill -9 -{group}")

    def _has_stopped(self) -> bool:
        with suppress(SandboxFault):
            return not self._inspect(".State.Running")
        return True

    def _refusal(self, complaint: str) -> CommandResult:
        """If the container still stands, the run itself has broken it, as by removing its shell."""
        cause = excerpt(complaint[-300:], 300)
        if self._excess:
            return CommandResult(KILLED, "", f"[The container was stopped: {self._excess}.]\n", 0)
        if self._has_stopped():
            raise SandboxFault(f"A container ended while it was in use. Check {self._engine} on the worker. {cause}")
        return CommandResult(_CANNOT_RUN, "", f"[The run's changes have broken its system. {cause}]\n", 0)

    def unpack(self, archive: bytes, folder: str) -> bool:
        owned_by_root = ["--archive=false"] if self._engine == "podman" else []
        command = [self._engine, "cp", *owned_by_root, "-", f"{self._name}:{folder}"]
        for pause in (0, *_PAUSES_BEFORE_RETRIES):
            time.sleep(pause)
            if not subprocess.run(command, input=archive, capture_output=True).returncode:
                return True
        return False

    @contextmanager
    def packed(self, path: str) -> Iterator[IO[bytes]]:
        """Give a folder's contents as a tar. A part of it would pass for a change, so a failure raises."""
        command = [self._engine, "cp", f"{self._name}:{path}/.", "-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as copying:
            assert copying.stdout
            yield copying.stdout
            complaint = excerpt(copying.communicate()[1].decode(errors="replace"), 300)
        if copying.returncode:
            raise SandboxFault(f"{self._engine} could not read {path} in a container: {complaint}")

    def _inspect(self, field: str, *options: str) -> int:
        described = ask(self._engine, "container", "inspect", *options, f"--format={{{{json {field}}}}}", self._name)
        return int(json.loads(described) or 0)

    def _watch_disk(self) -> None:
        """An engine can set a quota only on some file systems."""
        while not self._ended.wait(_DISK_LOOK_SECONDS):
            with suppress(SandboxFault):
                if self._inspect(".SizeRw", "--size") > self._limits.disk_bytes:
                    self._excess = f"it wrote more than {in_mib(self._limits.disk_bytes)}"
                    succeeds(self._engine, "kill", self._name)
                    return


def as_options(variables: Mapping[str, str]) -> list[str]:
    return [f"--env={name}={value}" for name, value in variables.items()]
