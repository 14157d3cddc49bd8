"""A call takes a turn on the host's one server for its model, and starts that server when it is not up."""

import hashlib
import itertools
import os
import socket
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from machine_core.models.providers.local.download import prepare
from machine_core.models.providers.local.shared import SLOTS, ServerFiles, cache_folder, try_lock
from machine_core.records.errors import MachineError
from machine_core.records.text import printable

IDLE_SECONDS = 60.0
POLL_SECONDS = 0.02
LONGEST_POLL_SECONDS = 1.0

_INHERITED = {"HOME", "LANG", "PATH", "PYTHONHOME", "PYTHONPATH", "TMPDIR", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}

Wait = Callable[[float], None]


@contextmanager
def slot(model: str, wait: Wait) -> Iterator[str]:
    """Hold one of the server's slots, and give its OpenAI base URL.

    `wait(seconds)` is called in place of sleeping, and may raise to give up.
    """
    weights = prepare(model)
    files = _files_for(weights)
    with _queues.setdefault(files.folder, _Queue()).take_slot(files, wait):
        try:
            yield _running_server(weights, files, wait)
        finally:
            with suppress(FileNotFoundError):  # The cache may be deleted at any time.
                files.used.touch()


class _Queue:
    """This process's threads wait in order of arrival. The further back one is, the less often it wakes."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._tickets = itertools.count()
        self._waiting: OrderedDict[int, None] = OrderedDict()

    def take_slot(self, files: ServerFiles, wait: Wait) -> BinaryIO:
        with self._guard:
            ticket = next(self._tickets)
            self._waiting[ticket] = None
        try:
            while True:
                with self._guard:
                    ahead = ticket - next(iter(self._waiting))
                if ahead < SLOTS and (lock := next(filter(None, map(try_lock, files.slots)), None)):
                    return lock
                wait(min(POLL_SECONDS * (ahead + 1), LONGEST_POLL_SECONDS))
        finally:
            with self._guard:
                del self._waiting[ticket]


_queues: dict[Path, _Queue] = {}


def _files_for(weights: Path) -> ServerFiles:
    # Hosts may share a home folder, and a file may be replaced by newer weights.
    identity = f"{socket.gethostname()} {weights} {weights.stat().st_mtime_ns}"
    folder = cache_folder() / "servers" / hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(f"Cannot write {folder}: {error.strerror}. Set MACHINE_CACHE_DIR elsewhere.") from error
    return ServerFiles(folder)


def _running_server(weights: Path, files: ServerFiles, wait: Wait) -> str:
    starting = False
    while True:
        with try_lock(files.looking) or nullcontext() as may_look:
            if may_look and (alive := try_lock(files.alive)):
                with alive:
                    if starting:
                        raise _failed_start(weights, files)
                    files.url.unlink(missing_ok=True)
                    _launch(weights, files, alive)
            if may_look:
                with suppress(FileNotFoundError):
                    return files.url.read_text()
                starting = True
        wait(POLL_SECONDS)


def _launch(weights: Path, files: ServerFiles, alive: BinaryIO) -> None:
    """Start the server, and hand it the `alive` lock."""
    arguments = map(str, [weights, files.folder, alive.fileno(), IDLE_SECONDS])
    with files.log.open("wb") as log:
        subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.server", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=files.folder,
            env=_server_environment(),
            pass_fds=[alive.fileno()],
            start_new_session=True,
        )


def _server_environment() -> dict[str, str]:
    """Pass on only what Python and llama.cpp need to find their libraries and devices, and so no key."""
    names = [name for name in os.environ if name in _INHERITED or name.endswith("_VISIBLE_DEVICES")]
    # By default its threads spin while they wait, which is several times slower once anything else wants a core.
    return {name: os.environ[name] for name in names} | {"OMP_WAIT_POLICY": "PASSIVE"}


def _failed_start(weights: Path, files: ServerFiles) -> MachineError:
    ending = "\n".join(files.log.read_text(errors="replace").splitlines()[-15:])
    return MachineError(
        f"llama.cpp could not serve {weights}. Check that the file is whole and fits in memory, or choose another "
        f"model. Its log, {files.log}, ends:\n{printable(ending)}"
    )
