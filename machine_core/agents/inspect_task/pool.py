"""The runs of one job share a process, which ends a while after the last of them."""

import atexit
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from machine_core.agents.driver import LOOK_SECONDS
from machine_core.agents.guest_process import IDLE_SECONDS
from machine_core.agents.inspect_task.process import TaskProcess


@dataclass
class _Place:
    process: TaskProcess | None = None
    users: int = 0
    timer: threading.Timer | None = None
    starting: threading.Lock = field(default_factory=threading.Lock)


class SharedProcesses:
    def __init__(self) -> None:
        self._places: dict[Hashable, _Place] = {}
        self._lock = threading.Lock()
        atexit.register(self.close)

    @contextmanager
    def using(
        self, key: Hashable, start: Callable[[], TaskProcess], check_in: Callable[[], None]
    ) -> Iterator[TaskProcess]:
        with self._lock:
            place = self._places.setdefault(key, _Place())
            place.users += 1
        try:
            with holding(place.starting, check_in):
                if place.process and not place.process.is_usable:
                    place.process.close()
                    place.process = None
                process = place.process = place.process or _loaded(start(), check_in)
            yield process
        finally:
            self._leave(key, place)

    def _leave(self, key: Hashable, place: _Place) -> None:
        with self._lock:
            place.users -= 1
            if not place.users:
                if place.timer:
                    place.timer.cancel()
                place.timer = threading.Timer(IDLE_SECONDS, self._close_if_idle, [key])
                place.timer.daemon = True
                place.timer.start()

    def _close_if_idle(self, key: Hashable) -> None:
        with self._lock:
            place = self._places.pop(key) if key in self._places and not self._places[key].users else None
        if place and place.process:
            place.process.close()

    def close(self) -> None:
        for key in list(self._places):
            self._close_if_idle(key)


def _loaded(process: TaskProcess, check_in: Callable[[], None]) -> TaskProcess:
    try:
        process.load(check_in)
    except BaseException:
        process.close()
        raise
    return process


@contextmanager
def holding(lock: threading.Lock, check_in: Callable[[], None]) -> Iterator[None]:
    while not lock.acquire(timeout=LOOK_SECONDS):
        check_in()
    try:
        yield
    finally:
        lock.release()
