"""A job of many stages finds where it stands by running again over what its children gave."""

import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from machine_core.jobs.spec import JobFailed, JobSpec, StagedSpec, Stages
from machine_core.records.base import Record

T = TypeVar("T")


@dataclass(frozen=True)
class EndedChild:
    digest: str
    result: Record
    read_spec: Callable[[], JobSpec]  # seldom needed, and it can be large

    def answers(self, spec: JobSpec) -> bool:
        return self.digest == spec.digest or spec.asks_the_same_as(self.read_spec())


@dataclass(frozen=True)
class NextChildren:
    specs: Mapping[str, JobSpec]
    continues_as: StagedSpec | None = None  # the spec that asks for them, if it is a new one


def replay(spec: StagedSpec, ended: Mapping[str, EndedChild]) -> Record | NextChildren:
    """Give the job's result if its children suffice, and else the children that it needs next."""
    outcome = _replay(spec, ended)
    while isinstance(outcome, StagedSpec):
        spec, outcome = outcome, _replay(outcome, {})
        if isinstance(outcome, NextChildren):
            return NextChildren(outcome.specs, spec)
    return outcome


def _replay(spec: StagedSpec, ended: Mapping[str, EndedChild]) -> Record | NextChildren:
    unused = set(ended)
    with closing(spec.stages()) as stages:
        try:
            wanted = next(stages)
            while True:
                for key, child in wanted.items():
                    if key in ended and not ended[key].answers(child):
                        raise _diverged(key)
                unused -= wanted.keys()
                if missing := {key: child for key, child in wanted.items() if key not in ended}:
                    outcome: Record | NextChildren = NextChildren(missing)
                    break
                wanted = stages.send({key: ended[key].result for key in wanted})
        except StopIteration as end:
            outcome = end.value
    if unused:
        raise _diverged(min(unused))
    return outcome


def _diverged(key: str) -> JobFailed:
    return JobFailed(
        f"On replay the job no longer asks for the same {key!r} as it did. "
        "That can follow an upgrade in mid-job; its runs are kept, but the job must be submitted again."
    )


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
