"""This tracks what a connection has started, so that closing it leaves nothing behind unsaid."""

import threading
from contextlib import suppress
from typing import Any, Protocol

from machine_api.client import Client, log
from machine_api.service.records import Job
from machine_core.records.errors import MachineError, checked, describe


class Closable(Protocol):
    def close(self) -> None: ...


class Work:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._opening = threading.Lock()
        self._is_closed = False
        self.sessions: set[Closable] = set()
        self.jobs: set[str] = set()
        self.unreported_errors: set[BaseException] = set()  # faults of runs whose end nobody has asked for

    @property
    def client(self) -> Client:
        with self._opening:  # threads that raced for the service would each open a store
            if self._is_closed:
                raise MachineError("This connection is closed. Make another with connect() or load().")
            self._client.service  # noqa: B018
        return self._client

    def perform(self, request: Any) -> tuple[Any, list[str]]:
        """Give the operation's outcome, and what it had to tell the person."""
        client = _OneOperation(self)
        with checked():
            return client.perform(request), client.notices

    def close(self) -> None:
        if self._is_closed:
            return
        try:
            for session in self.sessions.copy():
                session.close()
            for fault in self.unreported_errors.copy():
                log.warning("A run that nobody waited for failed. %s", describe(fault))
            for job in self.jobs.copy():
                self._leave(job)
        finally:
            self._is_closed = True
            self._client.close()

    def _leave(self, job: str) -> None:
        service = self._client.service
        with suppress(MachineError):  # a server that cannot be reached has no news of it
            if service.jobs.get(job).status != "running":
                return
        if not service.is_embedded:
            log.warning("Job %s goes on at the server. See: machine watch %s", job, job)
            return
        service.jobs.pause(job)
        log.warning("Pausing job %s, which was still running. To go on: machine resume %s", job, job)
        self._client.wait(job)  # the calls in flight are paid for, so their replies are kept


class _OneOperation(Client):
    """It shares its connection's service, keeps its own notices, and leaves its jobs in the connection's care."""

    def __init__(self, work: Work) -> None:
        vars(self).update(vars(work.client))
        self._jobs = work.jobs
        self.notices: list[str] = []

    def notify(self, notice: str) -> None:
        self.notices.append(notice)
        super().notify(notice)

    def follow(self, job: Job) -> Job:
        self._jobs.add(job.job)
        return super().follow(job)
