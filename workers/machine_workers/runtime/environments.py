"""When an attempt opens an environment, its build shows its progress, and is never taken for a hang."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from machine_core.records.environment import Environment
from machine_core.sandbox.backend import WAITING, CommandSlot, sandbox_backend
from machine_core.sandbox.protocol import EnvironmentSandbox
from machine_workers.runtime.meter import LedgerMeter
from machine_workers.store.database.connection import Database
from machine_workers.store.runs import blobs

_SECONDS_BETWEEN_LINES = 3

log = logging.getLogger("machine.environment")


@dataclass
class AttemptEnvironments:
    database: Database
    meter: LedgerMeter
    command_slot: CommandSlot
    announce: Callable[[str], None]
    _said: str = ""
    _quiet_until: float = 0

    def open(self, environment: Environment, files: Mapping[str, str]) -> AbstractContextManager[EnvironmentSandbox]:
        self._quiet_until = time.monotonic() + 1  # a commit is checked out too soon to be news
        return sandbox_backend().open_environment(environment, files, self.command_slot, self._progress)

    def blob(self, digest: str) -> bytes:
        with self.database.read() as tx:
            return blobs.get(tx, digest)

    def _progress(self, line: str) -> None:
        if not line:
            self.meter.stay_alive()
            return
        self.meter.wait(0)
        if line not in (WAITING, self._said) and time.monotonic() >= self._quiet_until:
            self._said, self._quiet_until = line, time.monotonic() + _SECONDS_BETWEEN_LINES
            log.warning("Building: %s", line)
            self.announce(line)
