"""A deployment starts its parts in order, restarts any that dies, and stops them in reverse."""

import logging
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from machine_api.client import open_backend
from machine_api.dashboard import sign_in
from machine_api.service.backend import Backend
from machine_api.service.browsing import Browsing
from machine_api.state import LOOPBACK, Address, State
from machine_api.up import flower, server
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import MachineError
from machine_core.records.text import printable
from machine_workers.runtime import broker
from machine_workers.runtime.team_workers import DEFAULT_SLOTS, usual_processes
from machine_workers.settings import Settings
from machine_workers.store.database.processes import this_host
from machine_workers.store.scheduling import workers
from machine_workers.store.team import members

START_SECONDS = 90
DRAIN_SECONDS = 60

log = logging.getLogger(__name__)


class Child:
    def __init__(self, name: str, command: Sequence[str], environment: Mapping[str, str], log_file: Path) -> None:
        self.name = name
        self._log_file = log_file
        # The kernel sends the signal even if we are killed outright. It follows the thread that started the child.
        die_with_parent = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
        self._command = [*die_with_parent, *command]
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._was_ready = False
        self._starting = threading.Lock()
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep_running, name=name, daemon=True)
        self._keeper.start()

    def _keep_running(self) -> None:
        while True:
            with self._starting, self._log_file.open("ab") as output:
                if self._stopping.is_set():
                    return
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order
                )
            code = self._process.wait()
            if not self._was_ready or self._stopping.wait(1):
                return
            log.warning("%s ended with code %s, and is being restarted. See %s", self.name, code, self._log_file)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if not self._keeper.is_alive() or time.monotonic() > deadline:
                tail = printable(self._log_file.read_text(errors="replace")[-1500:])
                raise MachineError(f"{self.name} did not start. The end of {self._log_file}:\n{tail}")
            time.sleep(0.05)
        self._was_ready = True

    def ask_to_stop(self) -> None:
        with self._starting:
            if not self._stopping.is_set() and self._process:
                self._process.terminate()
            self._stopping.set()

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(KeyboardInterrupt):
            self._keeper.join(DRAIN_SECONDS)
        if self._process:
            self._process.kill()
            self._process.wait()


@dataclass(frozen=True)
class Plan:
    port: int
    flower_port: int
    workers: int
    slots: int | None
    processes: int | None = None
    tags: Sequence[str] = ()


def run_deployment(
    workspace: Workspace, settings: Settings, plan: Plan, announce: Callable[[dict[str, str]], None]
) -> None:
    """The API comes last, so that once /healthz answers, a job can run."""
    state = State(workspace)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.enter_context(state.up_lock())
        listener = stack.enter_context(server.bind(LOOPBACK, plan.port))
        server.bind(LOOPBACK, plan.flower_port, "--flower-port").close()
        start = partial(_start, stack, state)

        broker_url = settings.broker_url or _start_redis(start, state)
        settings = settings.model_copy(update={"broker_url": broker_url})
        broker.ping(broker.required_broker_url(settings))
        backend = stack.enter_context(closing(open_backend(workspace, settings, embedded=False)))
        stack.enter_context(server.dispatching(backend, broker_url))

        password = flower.password(state, settings)
        processes = (
            plan.processes
            or settings.processes
            or usual_processes(plan.workers * (plan.slots or DEFAULT_SLOTS["model"]))
        )
        environment = {
            "MACHINE_BROKER_URL": broker_url,
            "MACHINE_DATABASE_URL": backend.database.url,
            "MACHINE_COMMAND_SLOTS": str(settings.shared_by(plan.workers).command_slots),
            "MACHINE_PROCESSES": str(math.ceil(processes / plan.workers)),
        }
        watcher = start("flower", _machine(state, "flower", f"--port={plan.flower_port}"), environment)
        watcher.wait_until(lambda: _accepts(plan.flower_port))
        for worker in _start_workers(start, state, backend, plan, environment):
            stack.callback(worker.ask_to_stop)  # all drain at once

        url = f"http://{LOOPBACK}:{plan.port}"
        with backend.database.write() as tx:
            token = members.add(tx, members.OWNER, "admin", replace=True)
            dashboard = sign_in.link(Browsing(tx), url, members.OWNER)
        listener.listen(2048)
        state.announce(Address(url=url, token=token))
        announce(
            {
                "Dashboard": dashboard,
                "API": f"{url} (its token is in {state.folder / 'up.json'})",
                "Flower": flower.address(LOOPBACK, plan.flower_port, password),
                "Logs": str(state.folder / "logs"),
            }
        )
        server.serve(backend, listener, f"http://{LOOPBACK}:{plan.flower_port}")


Start = Callable[[str, Sequence[str], Mapping[str, str]], Child]


def _start(stack: ExitStack, state: State, name: str, command: Sequence[str], variables: Mapping[str, str]) -> Child:
    logs = state.folder / "logs"
    logs.mkdir(exist_ok=True)
    child = Child(name, command, {**os.environ, **variables}, logs / f"{name}.log")
    stack.callback(child.stop)
    return child


def _machine(state: State, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "machine_api.cli", *arguments, f"--workspace={state.workspace.root}"]


def _start_redis(start: Start, state: State) -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise MachineError(
            "`machine up` needs Redis. Install it (apt install redis-server, or brew install redis), "
            "or set MACHINE_BROKER_URL to one that is running."
        )
    with server.bind(LOOPBACK, 0) as probe:
        port = probe.getsockname()[1]
    password = secrets.token_hex(16)
    config = state.write_secret("redis.conf", f'bind {LOOPBACK}\nport {port}\nrequirepass {password}\nsave ""\n')
    start("redis", [program, str(config)], {}).wait_until(lambda: _accepts(port))
    return f"redis://:{password}@{LOOPBACK}:{port}/0"


def _start_workers(
    start: Start, state: State, backend: Backend, plan: Plan, variables: Mapping[str, str]
) -> list[Child]:
    def has_joined(name: str) -> bool:
        with backend.database.read() as tx:
            return any(w.name.startswith(f"{name}@") and w.host == this_host() for w in workers.alive(tx))

    options = [*([f"--slots={plan.slots}"] if plan.slots else []), *(f"--tag={tag}" for tag in plan.tags)]
    names = [f"worker-{number}" for number in range(1, plan.workers + 1)]
    children = [start(name, _machine(state, "worker", f"--name={name}", *options), variables) for name in names]
    for child in children:
        child.wait_until(partial(has_joined, child.name))
    return children


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
