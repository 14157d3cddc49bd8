"""The SDK makes each run on a thread of this process, so that its events can be read as they come."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

from machine_api.client import log
from machine_api.sdk.work import Work
from machine_api.service.endpoints import Deadline, TimedOut
from machine_api.service.records import RunDetail
from machine_api.sessions.session import RunEvent, Session, checked_input
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.symptoms import EXPLANATIONS
from machine_core.records.errors import MachineError
from machine_core.records.run import Run
from machine_core.sandbox.undo import Undone

_SECONDS_TO_STOP = 10


class Exchange:
    """This is one run under way. Iterate it for its events, or `wait` for its end."""

    def __init__(
        self,
        work: Work,
        session: Session,
        text: str,
        expected: Any,
        *,
        grade: bool,
        then: Callable[[], None],
        deadline: Deadline,
    ) -> None:
        self._deadline = deadline
        self._work = work
        self._session = session
        self._events: list[RunEvent] = []
        self._news = threading.Condition()
        self._is_stopping = self._has_ended = self._is_late = False
        self._detail: RunDetail | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._make, args=(text, expected, grade, then), name="run", daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[RunEvent]:
        """Start from the first event, however late one asks. A fault is raised at the end."""
        read = 0
        while self._wait_for_more_than(read):
            yield self._events[read]
            read += 1
        self._outcome()

    def wait(self) -> Run:
        """Return the stored run. Its `stop_reason` is None if it was stopped."""
        run = self._outcome().run
        assert run
        return run

    @property
    def scorecard(self) -> Scorecard | None:
        """Wait for the run's end. The scorecard is None unless the run was to be graded."""
        return next(iter(self._outcome().scorecards), None)

    def stop(self) -> None:
        """End it at its next word or step. A reply that is cut short is charged as an estimate."""
        self._is_stopping = True

    def _make(self, text: str, expected: Any, grade: bool, then: Callable[[], None]) -> None:
        try:
            try:
                with self._deadline.for_each_call():
                    self._detail = self._session.say(text, self._hear, expected=expected)
                    if "unmetered_agent" in self._detail.summary.symptoms:
                        log.warning("Run %s %s", self._detail.summary.id, EXPLANATIONS["unmetered_agent"])
                    if self._is_late and not self._detail.summary.stop_reason:
                        raise self._timed_out()
                    if grade and self._detail.summary.stop_reason and not self._is_stopping:
                        self._detail = self._session.grade()
            finally:
                then()
        except BaseException as error:
            self._error = error
            if not self._is_stopping or not self._is_late:  # else whoever waited was told of the time-out
                self._work.unreported_errors.add(error)
        with self._news:
            self._has_ended = True
            self._news.notify_all()

    def _hear(self, event: RunEvent) -> None:
        with self._news:
            self._events.append(event)
            self._news.notify_all()
        self._is_late |= not self._deadline.left()
        if self._is_stopping or self._is_late:
            self._session.stop()

    def _timed_out(self) -> TimedOut:
        return TimedOut(f"The run of {self._session.machine.name} did not end within {self._deadline.seconds:g} s.")

    def _wait_for_more_than(self, count: float) -> bool:
        try:
            with self._news:
                patience = min(self._deadline.left(), threading.TIMEOUT_MAX)
                if not self._news.wait_for(lambda: self._has_ended or len(self._events) > count, patience):
                    self._is_late = self._is_stopping = True
                    raise self._timed_out()
        except KeyboardInterrupt:
            self.stop()
            raise
        return len(self._events) > count

    def _end(self) -> None:
        self._wait_for_more_than(float("inf"))
        self._thread.join()

    def _outcome(self) -> RunDetail:
        self._end()
        if self._error:
            self._work.unreported_errors.discard(self._error)
            raise self._error
        assert self._detail
        return self._detail


class SessionHandle:
    """This talk keeps to one folder and one budget."""

    def __init__(self, work: Work, session: Session, *, auto_grade: bool, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._work = work
        self._session = session
        self._auto_grade = auto_grade
        self._latest: Exchange | None = None
        self._taking_turns = threading.Lock()
        work.sessions.add(self)

    @property
    def id(self) -> str:
        """The ledger knows the session by this."""
        return self._session.account.id

    def run(self, input: str, *, expected: Any = None) -> Exchange:
        """Say the next thing, once the exchange before it has ended."""
        return self._start(input, expected, then=lambda: None, deadline=None)

    def undo(self) -> Undone:
        """Put back what the latest exchange that changed the `folder` did to it. It waits for one under way."""
        with self._taking_turns:
            self._wait_until_free()
            return self._session.undo()

    def _start(self, input: str, expected: Any, then: Callable[[], None], deadline: Deadline | None) -> Exchange:
        with self._taking_turns:
            self._wait_until_free()
            deadline = deadline or Deadline(self._timeout)
            self._latest = Exchange(
                self._work,
                self._session,
                checked_input(input),
                expected,
                grade=self._auto_grade,
                then=then,
                deadline=deadline,
            )
            return self._latest

    def _wait_until_free(self) -> None:
        if self not in self._work.sessions:
            raise MachineError("This session is closed. Open another with session().")
        if self._latest:
            self._latest._end()

    def _run_once(self, input: str, expected: Any, deadline: Deadline) -> Exchange:
        return self._start(input, expected, then=self._release, deadline=deadline)

    def close(self) -> None:
        """Stop any reply under way, and remove the session's own sandbox."""
        if (latest := self._latest) and latest._thread.is_alive() and self in self._work.sessions:
            log.warning("Stopping a run of %s that nobody waited for.", self._session.machine.name)
            latest.stop()
            latest._thread.join(_SECONDS_TO_STOP)
            if latest._thread.is_alive():
                log.warning("It did not stop in %d s. Any call in flight will be charged in full.", _SECONDS_TO_STOP)
                self._work.sessions.discard(self)
                return
        self._release()

    def _release(self) -> None:
        self._session.close()
        self._work.sessions.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._latest and not kind:
                self._latest._end()
        finally:
            self.close()
