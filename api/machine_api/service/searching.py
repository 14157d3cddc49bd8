"""A dashboard keeps the text index up to date. Whoever shows a search's hits imports their types from here."""

import threading
from collections.abc import Callable
from contextlib import suppress

from machine_core.records.errors import MachineError
from machine_workers.store.database.connection import Database
from machine_workers.store.runs import text_index
from machine_workers.store.runs.phrases import Phrase
from machine_workers.store.runs.search import FoundRun
from machine_workers.store.scheduling import queues

__all__ = ["FoundRun", "Indexer", "Phrase"]

_SECONDS_BETWEEN_LOOKS = 1


class Indexer:
    """It works while no job runs, and so slows none down. A search that found it behind makes it catch up anyway."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_awaited = threading.Event()

    def hurry(self) -> None:
        self._is_awaited.set()

    def work_until(self, is_stopping: Callable[[], bool]) -> None:
        is_behind = False
        while True:
            self._is_awaited.wait(0 if is_behind else _SECONDS_BETWEEN_LOOKS)
            if is_stopping():
                return
            is_behind = False
            with suppress(MachineError):  # The pages tell of an outage.
                if self._is_awaited.is_set() or self._is_idle():
                    is_behind = not text_index.catch_up(self._database, _SECONDS_BETWEEN_LOOKS)
            if not is_behind:
                self._is_awaited.clear()

    def _is_idle(self) -> bool:
        with self._database.read() as tx:
            return not queues.job_counts(tx)["running"]
