"""A container lives for as long as we hold its input open, so it cannot outlive its worker, however that ends."""

import json
import secrets
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO

from machine_core.records.base import new_id
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Limits, SandboxFault, in_mib
from machine_core.sandbox.commands import KILLED, Output, WatchedCommand, feed, spawn
from machine_core.sandbox.containers.engine import ask, succeeds
from machine_core.sandbox.protocol import CommandResult

ROOT = "0"
CANNOT_RUN = 126

# This is the first process, which nothing inside can kill. Its arguments start the image's services.
_KEEPER = 'echo; exec >/dev/null 2>&1; read _ || exit; "$@" </dev/null & while read _; do :; done'
# The engine closes a command's pipes when it ends, and a server that it left would die at its next line of log.
# So the output passes through relays that outlast the command, and a mark on each stream says where it ended.
_RELAYED = """\
mark=$1; shift; echo $$; cd "$0" 2>/dev/null
relay() { cat || cat >/dev/null; }
{ { "$@" 3>&-; ending=$(printf %03d $?)$mark; printf "$ending"; printf "$ending" >&2; } 2>&1 >&3 | relay >&2; } 3>&1 |
relay"""
_CODE_DIGITS = 3
_DISK_LOOK_SECONDS = 5
_SECONDS_TO_END = 20


class _MarkedOutput(Output):
    def __init__(self, mark: str, **size: int) -> None:
        super().__init__(**size)
        self.exit_code: int | None = None
        self._mark = mark.encode()
        self._held = b""  # It may be the start of the ending.

    def add(self, chunk: bytes) -> None:
        text, mark, _ = (self._held + chunk).partition(self._mark)
        self.has_ended = bool(mark) or not chunk
        if mark and (code := text[-_CODE_DIGITS:]).isdigit():
            text, self.exit_code = text[:-_CODE_DIGITS], int(code)
        sure = len(text) if self.has_ended else max(0, len(text) - len(self._mark) - _CODE_DIGITS)
        self._keep(text[:sure])
        self._held = text[sure:]

    def content(self) -> bytes:
        return super().content() + self._held


class _Command(WatchedCommand):
    stdout: _MarkedOutput

    def __init__(self, client: subprocess.Popen[bytes], stdout: Output, stderr: Output, kill: Callable[[], None]):
        super().__init__(client, stdout, stderr)
        self._kill = kill

    def finish(self, *, by_force: bool) -> int:
        if by_force:
            self._kill()
        with suppress(subprocess.TimeoutExpired):  # The client stays for as long as a server that the command left.
            self.pipes.wait(1)
        return KILLED if self.stdout.exit_code is None else self.stdout.exit_code


class Container:
    def __init__(self, engine: str, image: str, options: Sequence[str], services: Sequence[str], limits: Limits):
        self._engine = engine
        self._limits = limits
        self._name = f"machine-{new_id()}"
        self._ended = threading.Event()
        self._excess: str | None = None
        no_host_variables = ["--env-host=false", "--http-proxy=false"] if engine == "podman" else []
        self._client = spawn(
            [
                *(engine, "run", "--interactive", "--rm", "--pull=never", "--log-driver=none", f"--name={self._name}"),
                *("--network=none", "--cap-drop=NET_RAW", "--hostname=sandbox", "--add-host=sandbox:127.0.0.1"),
                *(f"--memory={limits.memory_bytes}", f"--memory-swap={limits.memory_bytes}"),
                *(f"--pids-limit={limits.processes}", *no_host_variables, *options),
                *("--entrypoint=/bin/sh", image, "-c", _KEEPER, "sh", *services),
            ]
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

    @cached_property
    def process(self) -> int:
        """Give the id of its first process on the engine's host."""
        return int(self._inspect(".State.Pid"))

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
        whole_up_to: int = 0,
    ) -> tuple[CommandResult, bytes]:
        """Give the result, and its stdout as bytes, of which only the ends are kept unless `whole_up_to` is given."""
        mark = secrets.token_hex(16)
        options = [*["--interactive"] * bool(input), *[f"--user={user}"] * bool(user), *as_options(variables)]
        script = ["/bin/sh", "-c", _RELAYED, workdir, mark, *words]
        with spawn([self._engine, "exec", *options, self._name, *script]) as client:
            try:
                assert client.stdout and client.stderr
                if not (group := client.stdout.readline()).strip().isdigit():
                    return self._refusal(group + client.stderr.read()), b""
                feed(client, input)
                stdout = _MarkedOutput(mark, kept_at_each_end=whole_up_to) if whole_up_to else _MarkedOutput(mark)
                command = _Command(client, stdout, _MarkedOutput(mark), lambda: self._kill(int(group)))
                result = command.watch(timeout, whole_up_to or self._limits.output_bytes, excess)
            finally:
                client.kill()
        if stdout.exit_code is None and self._client.poll() is not None:
            return self._refusal(result.stderr.encode()), b""
        return result, stdout.content()

    def _kill(self, group: int) -> None:
        succeeds(self._engine, "exec", f"--user={ROOT}", self._name, "/bin/sh", "-c", f"kill -9 -{group}")

    def _refusal(self, complaint: bytes) -> CommandResult:
        """If the container still stands, the run itself has broken it, as by removing its shell."""
        cause = excerpt(complaint.decode(errors="replace")[-300:], 300)
        if self._excess:
            return CommandResult(KILLED, "", f"[The container was stopped: {self._excess}.]\n", 0)
        if self._client.poll() is not None or not self._inspect(".State.Running"):
            raise SandboxFault(f"A container ended while it was in use. Check {self._engine} on the worker. {cause}")
        return CommandResult(CANNOT_RUN, "", f"[The run's changes have broken its system. {cause}]\n", 0)

    def unpack(self, archive: bytes, folder: str) -> bool:
        owned_by_root = ["--archive=false"] if self._engine == "podman" else []
        command = [self._engine, "cp", *owned_by_root, "-", f"{self._name}:{folder}"]
        return not subprocess.run(command, input=archive, capture_output=True).returncode

    @contextmanager
    def packed(self, path: str) -> Iterator[IO[bytes]]:
        """Give a folder's contents as a tar. The stream is empty if there is no such folder."""
        command = [self._engine, "cp", f"{self._name}:{path}/.", "-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as copying:
            assert copying.stdout
            yield copying.stdout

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
