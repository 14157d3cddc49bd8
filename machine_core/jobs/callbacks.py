"""Stages out of a library that owns its loop and calls back."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from machine_core.jobs.spec import Stages

T = TypeVar("T")


class Perform(Protocol):
    def __call__(self, stages: Stages[T]) -> T:
        """Run some stages, and give what they end with."""


class _Abandoned(BaseException):
    """This unwinds the library, which may swallow any ordinary exception."""


def calling_back(function: Callable[[Perform], T]) -> Stages[T]:
    """The function gets a thread, but only as a second stack: the two never run at once, so a replay is exact."""
    asked: queue.SimpleQueue[Stages[Any] | None] = queue.SimpleQueue()
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
    outcome: Future[T] = Future()

    def perform(stages: Stages[Any]) -> Any:
        asked.put(stages)
        if (answer := answers.get()) is _Abandoned:
            raise _Abandoned
        return answer

    def run() -> None:
        try:
            outcome.set_result(function(perform))
        except BaseException as error:
            outcome.set_exception(error)
        asked.put(None)

    thread = threading.Thread(target=run, name="stages", daemon=True)
    thread.start()
    try:
        while stages := asked.get():
            answers.put((yield from stages))
    finally:
        answers.put(_Abandoned)
        thread.join()
    return outcome.result()
