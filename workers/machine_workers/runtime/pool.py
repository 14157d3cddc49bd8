"""A pool keeps some worker processes running, and replaces any that dies or has to finish."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from machine_core.records.base import new_id
from machine_core.records.errors import MachineError, Unavailable
from machine_workers.processes.handle import SupervisorGone, start_supervisor
from machine_workers.processes.link import Order
from machine_workers.processes.supervisor import WorkerNews
from machine_workers.runtime.launch import WorkerLaunch
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import recovery

log = logging.getLogger(__name__)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    """One thread calls `attend` and, at the end, `close`. Any thread may call `run` and `quit`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._supervisor = start_supervisor()
        self._wanted: dict[str, WorkerLaunch] = {}
        self._living: set[str] = set()
        self._is_quitting = False
        self._changing = threading.Lock()

    @property
    def is_empty(self) -> bool:
        return not self._living

    def run(self, launches: Sequence[WorkerLaunch]) -> None:
        """These take over from the present workers, which finish what they hold."""
        with self._changing:
            self._order(list(self._wanted), "finish")
            self._wanted.clear()
            for launch in launches:
                self._start(launch)

    def _start(self, launch: WorkerLaunch) -> None:
        """Each process is a new worker, so that nobody takes it for the holder of a dead one's tasks."""
        launch = replace(launch, info=launch.info.model_copy(update={"id": new_id()}))
        self._wanted[launch.info.id] = launch
        self._living.add(launch.info.id)
        self._supervisor.start(launch.start())

    def _order(self, workers: Sequence[str], order: Order) -> None:
        for worker in workers:
            self._supervisor.order(worker, order)

    def attend(self, seconds: float) -> None:
        """Act on the supervisor's next news, if any comes in that time."""
        try:
            news = self._supervisor.news(seconds)
        except SupervisorGone:
            raise MachineError("The supervisor of the worker processes was killed, and they ended with it.") from None
        if news is None or (news.exit_code is None and news.state != "finishing"):
            return
        if news.exit_code is not None:
            self._living.discard(news.worker)
        if news.exit_code and not self._is_quitting:
            self._take_back_its_tasks(news)
        with self._changing:
            if launch := self._wanted.pop(news.worker, None):
                if news.state == "starting":
                    raise MachineError(f"A worker process ended as it started ({news.how_it_ended}).")
                self._start(launch)

    def _take_back_its_tasks(self, news: WorkerNews) -> None:
        culprit = f"The grader of {next(iter(news.graders.values()))}" if news.graders else "A tool"
        if news.was_seized:
            log.warning(
                "%s did not let go of its worker process, which was killed. Its runs go on in another.", culprit
            )
        else:
            log.warning("A worker process ended (%s). Its runs go on in another.", news.how_it_ended)
        with suppress(Unavailable), self._database.write() as tx:  # Otherwise a dispatcher takes them back.
            if news.graders:
                recovery.blame(tx, news.worker, list(news.graders))
            recovery.recover(tx)

    def quit(self) -> None:
        """Calls in flight are not waited for."""
        with self._changing:
            self._is_quitting = True
            self._wanted.clear()
            self._order(list(self._living), "quit")

    def close(self) -> None:
        self.quit()
        with closing(self._supervisor), suppress(MachineError):
            while self._living:
                self.attend(1)
