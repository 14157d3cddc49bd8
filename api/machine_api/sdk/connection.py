"""A workspace, and the store or the server that goes with it."""

import atexit
import os
import threading
from pathlib import Path
from typing import Any, Self, Unpack

from machine_api.client import Client
from machine_api.sdk.jobs import JobHandle
from machine_api.sdk.machine import MachineHandle
from machine_api.sdk.options import Options
from machine_api.sdk.work import Work
from machine_api.state import State
from machine_core.definition.workspace import Workspace
from machine_core.sandbox.scratch import scratch_folder
from machine_workers.settings import Settings

Folder = str | os.PathLike[str]

_shared: dict[str, "Connection"] = {}
_sharing = threading.Lock()


class Connection:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._work = Work(Client(workspace, settings))
        scratch_folder()  # exit handlers run last first, and our work needs this folder until it has ended
        atexit.register(self.close)

    def load(self, name: str, **options: Unpack[Options]) -> MachineHandle:
        """The options hold for all that is done through the handle, unless a call gives others."""
        return MachineHandle(self._work, name, options)

    def job(self, id: str) -> JobHandle[Any]:
        """Any job, by its id or the start of it."""
        return JobHandle(self._work, self._work.client.service.jobs.get(id).job)

    def close(self) -> None:
        """Stops the replies under way, and pauses the jobs that run in this process. Leaving Python does so too."""
        atexit.unregister(self.close)
        self._work.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(url: str | None = None, token: str | None = None, *, workspace: Folder | None = None) -> Connection:
    """With no `url`, as the command line does: MACHINE_URL, else a running `machine up`, else no server."""
    settings = Settings.read()
    if url and url.rstrip("/") != (settings.url or url).rstrip("/"):
        settings.token = None  # MACHINE_TOKEN is for MACHINE_URL alone
    settings.url, settings.token = url or settings.url, token or settings.token
    return Connection(_find(workspace), settings)


def load(name: str, *, workspace: Folder | None = None, **options: Unpack[Options]) -> MachineHandle:
    """A machine of the nearest workspace, on a connection that lasts as long as the process."""
    found, settings = _find(workspace), Settings.read()
    # A notebook loads again and again, and should get a new connection only when something has changed.
    key = repr((found.root, found.config, dict(settings), State(found).running_up()))
    with _sharing:
        if key not in _shared:
            _shared[key] = Connection(found, settings)
    return _shared[key].load(name, **options)


def _find(folder: Folder | None) -> Workspace:
    return Workspace.find(None if folder is None else Path(folder))
