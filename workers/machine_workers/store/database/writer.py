"""What many threads want written is committed together, in one transaction and few statements."""

import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from machine_core.records.errors import Unavailable
from machine_workers.store.database.connection import Database, Transaction

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# Takes many items and answers each. It must bear repeating: a lost connection hides whether its commit went through.
Operation: TypeAlias = Callable[[Transaction, Sequence[Item]], Sequence[Answer]]

MAX_BATCH = 2_000
_GATHER_SECONDS = 0.01  # While several threads write, commits are this far apart, so that each serves more.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failed:
    error: Exception


@dataclass(frozen=True)
class _Request:
    operation: Operation[Any, Any]
    item: Any
    answer: "queue.SimpleQueue[tuple[Any, _Answers]] | None" = None  # gets its own or a `_Failed`, and the others'
    may_leave: bool = False  # without its answer, as the main thread does at Ctrl-C
    on_failure: Callable[[Exception], None] = lambda error: None


_Answers: TypeAlias = Iterator[tuple[_Request, Any]]


def _wake_next(answers: _Answers) -> None:
    """Each caller wakes the next. Woken together, hundreds of threads would all poll for the interpreter."""
    for request, answer in answers:
        if request.answer and request.may_leave:
            request.answer.put((answer, iter(())))
        elif request.answer:
            request.answer.put((answer, answers))
            return


class Writer:
    """It outlasts an outage of the store: callers simply wait longer."""

    def __init__(self, database: Database) -> None:
        self._database = Database(database.url)  # a connection of its own, which readers cannot use up
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._accepting = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="writer", daemon=True)
        self._thread.start()

    def call(self, operation: Operation[Item, Answer], item: Item) -> Answer:
        answer: queue.SimpleQueue[tuple[Answer | _Failed, _Answers]] = queue.SimpleQueue()
        may_leave = threading.current_thread() is threading.main_thread()
        with self._accepting:
            if self._closing.is_set():
                raise Unavailable("This process is shutting down.")
            self._requests.put(_Request(operation, item, answer, may_leave))
        given, others = answer.get()
        _wake_next(others)
        if isinstance(given, _Failed):
            raise given.error
        return given

    def post(
        self, operation: Operation[Item, Any], item: Item, on_failure: Callable[[Exception], None] = lambda error: None
    ) -> None:
        """This does not wait. The item is written no later than whatever this thread calls next."""
        self._requests.put(_Request(operation, item, on_failure=on_failure))

    def close(self) -> None:
        with self._accepting:
            self._closing.set()
            self._requests.put(None)
        self._thread.join()
        self._database.close()

    def _serve(self) -> None:
        while True:
            batch = [self._requests.get()]
            while len(batch) < MAX_BATCH and not self._requests.empty():
                batch.append(self._requests.get())
            next_at = time.monotonic() + _GATHER_SECONDS
            if requests := [request for request in batch if request]:
                self._write(sorted(requests, key=lambda request: request.answer is not None))
            if len(requests) < len(batch):
                return
            if sum(request.answer is not None for request in requests) > 1:
                time.sleep(max(next_at - time.monotonic(), 0))

    def _write(self, requests: list[_Request]) -> None:
        try:
            answers = self._commit_patiently(requests)
        except Exception as error:
            if len(requests) > 1 and not isinstance(error, Unavailable):
                for request in requests:  # one bad item must not fail its neighbours
                    self._write([request])
                return
            if not all(request.answer for request in requests):
                log.warning("Could not write to the store: %s", error)
            for request in requests:
                request.on_failure(error)
            answers = [(request, _Failed(error)) for request in requests]
        _wake_next(iter(answers))

    def _commit_patiently(self, requests: list[_Request]) -> list[tuple[_Request, Any]]:
        pause = 0.05
        while True:
            try:
                return self._commit(requests)
            except Unavailable as error:
                log.warning("%s Trying again.", error)
                if self._closing.wait(pause):
                    raise
                pause = min(pause * 2, 2)

    def _commit(self, requests: list[_Request]) -> list[tuple[_Request, Any]]:
        by_operation: dict[Operation[Any, Any], list[_Request]] = defaultdict(list)
        for request in requests:
            by_operation[request.operation].append(request)
        answers: list[tuple[_Request, Any]] = []
        with self._database.write() as tx:
            for operation, group in by_operation.items():
                answers += zip(group, operation(tx, [request.item for request in group]), strict=True)
        return answers
