"""This guest imports a function once, and then calls it for one task after another."""

import asyncio
import dataclasses
import enum
import inspect
import json
import pkgutil
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .host import HostLink, described

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_loaded: list[object] = []  # a machine's modules are unloaded when it is dropped


def main(host: HostLink) -> None:
    setup, report = host.setup, host.report
    # One loop serves all tasks, since a client made at import belongs to the loop that first uses it.
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        function = _imported(setup)
    except (Exception, SystemExit) as error:
        report(cannot_start=described(error))
        return
    task = report(parameter=_parameter_of(function))
    while True:
        threads = set(threading.enumerate())
        task = report(**_outcome(function, task, loop, setup["most_bytes"]), is_busy=_left_work(threads, loop))


def _imported(setup: dict[str, Any]) -> Any:
    if setup["target"]:
        return pkgutil.resolve_name(setup["target"])
    # The function stands in its machine.py, so this is the worker's own interpreter.
    from machine_core.definition.loading import load_snapshot
    from machine_core.definition.snapshot import Snapshot

    _loaded.append(loaded := load_snapshot(Snapshot.model_validate_json(setup["snapshot"])))
    side = loaded.counterpart if loaded.counterpart and loaded.counterpart.name == setup["machine"] else loaded.machine
    return vars(side.agent)["target"]


def _parameter_of(function: Any) -> tuple[str, str] | None:
    try:
        (name,) = (shape := inspect.signature(function)).bind("").arguments
    except (TypeError, ValueError):
        return None
    return name, str(shape.parameters[name].annotation)


def _outcome(
    function: Callable[..., Any], task: dict[str, Any], loop: asyncio.AbstractEventLoop, most_bytes: dict[str, int]
) -> dict[str, Any]:
    task_type = getattr(sys.modules.get("machine_core.definition.agent"), "AgentTask", SimpleNamespace)
    given, began = task_type(**task["given"]) if task["is_task"] else task["given"], time.time()
    try:
        result = function(given)
        if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
            result = loop.run_until_complete(_awaited(result))
        answer, files = _as_text(result), given.files if task["is_task"] else {}
        if not all(isinstance(text, str) for pair in files.items() for text in pair):
            raise TypeError("task.files must hold text, by path")
        for name, texts in {"answer": [answer], "files": files.values()}.items():
            if sum(len(text.encode(errors="replace")) for text in texts) > most_bytes[name]:
                raise ValueError(f"An agent's {name} may hold at most {most_bytes[name] >> 20} MiB.")
        return {"answer": answer, "files": files if task["is_task"] else None}
    except BaseException as error:
        return _failure(error, began)


async def _awaited(result: Any) -> Any:
    result = await result if inspect.isawaitable(result) else result
    return "".join([piece async for piece in result]) if isinstance(result, AsyncIterator) else result


def _as_text(result: Any) -> str:
    """An agent that streams its answer yields it in pieces."""
    if isinstance(result, str | Iterator):
        return "".join([result] if isinstance(result, str) else result)
    if (
        isinstance(result, dict | list | int | float)
        or dataclasses.is_dataclass(result)
        or hasattr(result, "model_dump")
    ):
        return json.dumps(result, default=_as_data, ensure_ascii=False, separators=(",", ":"))
    raise TypeError(f"The agent must return its answer as text or JSON data, not {type(result).__name__}.")


def _as_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, enum.Enum):
        return value.value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _failure(error: BaseException, began: float) -> dict[str, Any]:
    if isinstance(error, ImportError) and _is_of_installed_code(error, began):
        return {"cannot_start": described(error)}
    if type(error).__name__ == "AuthenticationError":  # The providers' SDKs all call a refused key this.
        return {"refused_key": described(error)}
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if frame.filename != __file__]
    missing = {"missing_file": described(error)} if isinstance(error, FileNotFoundError) else {}
    return {"fault": "".join(shown.format())[-100_000:], **missing}


def _is_of_installed_code(error: ImportError, began: float) -> bool:
    """Code that a model wrote has no file, or a new one, or has its imports made for it by name."""
    frames = [one for one in traceback.extract_tb(error.__traceback__) if "importlib" not in one.filename]
    files = [Path(frame.filename) for frame in frames]
    is_written_out = (frames[-1].line or "").startswith(("import ", "from ", "raise"))
    return is_written_out and all(file.is_file() and file.stat().st_ctime < began - 0.01 for file in files)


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
