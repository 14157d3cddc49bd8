"""The machines that a process has loaded. Each job has its own modules, so that none inherits another's state."""

import gc
import threading
from collections import OrderedDict
from weakref import WeakValueDictionary

from machine_core.definition.loading import Loaded, load_snapshot
from machine_workers.store.database.connection import Database
from machine_workers.store.versions import snapshots

_KEPT_WHILE_IDLE = 4


class LoadedMachines:
    """A machine stays loaded while a task holds it, and between tasks if it is among the last few used."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._in_use: WeakValueDictionary[tuple[str, int, str], Loaded] = WeakValueDictionary()
        self._recent: OrderedDict[tuple[str, int, str], Loaded] = OrderedDict()
        self._listing = threading.Lock()
        self._loading = threading.Lock()

    def get(self, job: str, revision: int, snapshot: str) -> Loaded:
        key = job, revision, snapshot
        if (loaded := self._in_use.get(key)) is None:
            with self._loading:  # hundreds of threads start on a job at once
                loaded = self._in_use.get(key) or self._load(key)
        with self._listing:
            self._recent[key] = loaded
            self._recent.move_to_end(key)
            if len(self._recent) > _KEPT_WHILE_IDLE:
                self._recent.popitem(last=False)
        return loaded

    def _load(self, key: tuple[str, int, str]) -> Loaded:
        if len(self._recent) == _KEPT_WHILE_IDLE:
            gc.collect()  # modules refer to themselves, and Python counts objects, not the megabytes in them
        with self._database.read() as tx:
            stored = snapshots.get_snapshot(tx, key[-1])
        loaded = self._in_use[key] = load_snapshot(stored)
        return loaded
