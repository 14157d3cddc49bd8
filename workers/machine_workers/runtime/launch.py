"""A launch gives a worker process all that it would have had as a thread of its caller."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from machine_core.models.services import KEY_VARIABLES
from machine_core.models.variables import EVER_HELD, Keys
from machine_workers.processes.supervisor import StartWorker
from machine_workers.settings import Settings
from machine_workers.store.database.states import Fence
from machine_workers.store.scheduling.dispatch import Share
from machine_workers.store.scheduling.workers import WorkerInfo

_SHARE_OF_A_LEASE = 0.75  # Once its lease had lapsed, the same grader would seize the next worker too.


@dataclass(frozen=True)
class Surroundings:
    """These may have changed in the caller since its supervisor began."""

    folder: Path
    import_path: list[str]
    variables: dict[str, str] = field(repr=False)
    key_variables: set[str]
    secrets: set[tuple[str, str]] = field(repr=False)

    @classmethod
    def here(cls) -> Self:
        return cls(Path.cwd(), sys.path.copy(), os.environ.copy(), KEY_VARIABLES.copy(), EVER_HELD.copy())

    def enter(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.import_path
        os.environ.clear()
        os.environ.update(self.variables)
        KEY_VARIABLES.update(self.key_variables)
        EVER_HELD.update(self.secrets)


@dataclass(frozen=True)
class WorkerLaunch:
    """The worker takes its `share` of an embedded runner's jobs, or does one task `alone`, or else serves Celery."""

    database_url: str = field(repr=False)
    settings: Settings
    keys: Keys
    info: WorkerInfo
    share: Share | None = None
    alone: Fence | None = None
    surroundings: Surroundings = field(default_factory=Surroundings.here)

    def start(self) -> StartWorker:
        settings = self.settings
        with_graders = settings.grader_timeout
        if not self.alone:
            with_graders = min(with_graders, _SHARE_OF_A_LEASE * settings.lease_seconds)
        patience = max(settings.task_timeout, settings.lease_seconds, with_graders)
        return StartWorker(self.info.id, self, patience, with_graders)
