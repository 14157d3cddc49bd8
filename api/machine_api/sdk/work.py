"""What a connection has started, so that closing it leaves nothing behind unsaid."""

import logging
import threading
from contextlib import suppress
from typing import Protocol

from machine_api.client import Client
from machine_core.records.errors import MachineError, describe

log = logging.getLogger("machine")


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
