"""This runs in the agent's own process. It imports the function once, and then calls it for one task after another."""

import asyncio
import inspect
import json
import os
import pkgutil
import signal
import socket
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import is_dataclass
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from pydantic_core import to_json

from machine_core.agents.gateway.serving import text_of
from machine_core.definition.agent import AgentFunction, AgentTask, takes_task
from machine_core.definition.loading import load_snapshot
from machine_core.definition.snapshot import SHARED_FOLDER, Snapshot, lineage, without_loops
from machine_core.records.errors import SNAPSHOT_PACKAGE, MachineError, describe, traceback_of
from machine_core.sandbox.scratch import scratch_folder

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_loaded: list[object] = []  # a machine's modules are unloaded when it is dropped


def main() -> None:
    setup = json.loads(sys.stdin.buffer.read())
    address, headers = urlsplit(setup.pop("url")), {"Authorization": f"Bearer {setup.pop('token')}"}
    lifeline = socket.create_connection((address.hostname, address.port))
    threading.Thread(target=_end_with_worker, args=[lifeline], daemon=True).start()

    def report(**fields: Any) -> AgentTask:
        with closing(HTTPConnection(address.netloc, timeout=None)) as gateway:
            gateway.request("POST", "/report", json.dumps(fields).encode(), headers)
            return AgentTask(**json.load(gateway.getresponse()))

    # One loop serves all tasks, since a client made at import belongs to the loop that first uses it.
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        function = _imported(**setup)
        wants_task = takes_task(function)
    except (Exception, SystemExit) as error:
        report(cannot_start=describe(error))
        return
    task = report(takes_task=wants_task)
    while True:
        threads = set(threading.enumerate())
        try:
            given = task if wants_task else text_of(task)
        except MachineError as error:
            task = report(unfit=str(error))
        else:
            task = report(**_outcome(function, given, loop), is_busy=_left_work(threads, loop))


def _end_with_worker(lifeline: socket.socket) -> None:
    """The connection closes when the worker is gone, however that came about."""
    try:
        lifeline.recv(1)
    finally:
        os.killpg(0, signal.SIGKILL)


def _imported(snapshot: str, machine: str, target: str) -> Callable[..., Any]:
    files = Snapshot.model_validate_json(snapshot)
    if not target:
        _loaded.append(loaded := load_snapshot(files))
        side = loaded.counterpart if loaded.counterpart and loaded.counterpart.name == machine else loaded.machine
        assert isinstance(side.agent, AgentFunction) and callable(side.agent.target)
        return side.agent.target
    without_loops(files).unpack(folder := scratch_folder() / f"{SNAPSHOT_PACKAGE}agent")
    sys.path[:0] = [str(folder / owner) for owner in (*reversed(lineage(machine)), SHARED_FOLDER)]
    function: Callable[..., Any] = pkgutil.resolve_name(target)
    return function


def _outcome(function: Callable[..., Any], given: AgentTask | str, loop: asyncio.AbstractEventLoop) -> dict[str, Any]:
    try:
        result = function(given)
        result = loop.run_until_complete(result) if inspect.isawaitable(result) else result
        files = given.files if isinstance(given, AgentTask) else None
        if not all(isinstance(text, str) for pair in (files or {}).items() for text in pair):
            raise TypeError("task.files must hold text, by path")
        return {"output": _as_text(result), "files": files}
    except ImportError as error:
        return {"cannot_start": describe(error)}
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        return {"fault": traceback_of(error)}


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return str(result)
    if isinstance(result, dict | list | int | float | BaseModel) or is_dataclass(result):
        return to_json(result).decode()
    raise TypeError(f"The agent must return its answer as text or JSON data, not {type(result).__name__}.")


def _left_work(before: set[threading.Thread], loop: asyncio.AbstractEventLoop) -> bool:
    """Say whether something that the agent set going may yet call a model, and so be charged to the next run."""
    frames = sys._current_frames()

    def is_at_work(thread: threading.Thread) -> bool:
        stack = traceback.walk_stack(frames[thread.ident]) if thread.ident in frames else ()
        files = (frame.f_code.co_filename for frame, _ in stack)
        return isinstance(thread, threading.Timer) or any(not file.startswith(_LIBRARIES) for file in files)

    loop.run_until_complete(asyncio.sleep(0))  # for those that only had their clean-up left
    others = (thread for thread in threading.enumerate() if thread not in before or "ThreadPool" in thread.name)
    return bool(asyncio.all_tasks(loop)) or any(map(is_at_work, others))


if __name__ == "__main__":
    main()
