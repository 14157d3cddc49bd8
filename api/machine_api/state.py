"""The workspace's .machine folder holds the embedded store, and what `machine up` leaves for its clients."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from machine_core.definition.workspace import Workspace
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError
from machine_workers.settings import Settings

LOOPBACK = "127.0.0.1"


class Address(Record):
    url: str
    token: str


@dataclass(frozen=True)
class State:
    workspace: Workspace

    @property
    def folder(self) -> Path:
        return self.workspace.root / ".machine"

    def made(self) -> Path:
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if not (ignore := self.folder / ".gitignore").exists():
                ignore.write_text("*\n")
        except OSError as error:
            raise MachineError(f"Cannot write {self.folder}: {error.strerror}. Give another --workspace.") from None
        return self.folder

    def database_url(self, settings: Settings) -> str:
        from sqlalchemy import URL

        return settings.database_url or str(URL.create("sqlite", database=str(self.made() / "store.db")))

    def write_secret(self, name: str, text: str) -> Path:
        path, draft = self.made() / name, self.folder / f"{name}.new"
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text)
        return draft.replace(path)

    @contextmanager
    def up_lock(self) -> Iterator[None]:
        """The lock dies with its process, so an address left by a killed `machine up` is never believed."""
        with (self.made() / "up.lock").open("w") as lock:
            with self._probe_lock():
                if not _try_lock(lock):
                    raise Conflict(f"`machine up` is already running in {self.workspace.root}.")
            (self.folder / "up.json").unlink(missing_ok=True)
            try:
                yield
            finally:
                (self.folder / "up.json").unlink(missing_ok=True)

    def announce(self, address: Address) -> None:
        self.write_secret("up.json", address.model_dump_json())

    def running_up(self) -> Address | None:
        with suppress(OSError, ValueError):
            address = Address.model_validate_json((self.folder / "up.json").read_bytes())
            with self._probe_lock(), (self.folder / "up.lock").open() as lock:
                return None if _try_lock(lock) else address
        return None

    def _probe_lock(self) -> AbstractContextManager[object]:
        """Whoever tries the lock holds this, so that nobody takes a look at it for a running `machine up`."""
        from filelock import FileLock

        return FileLock(self.folder / "looking.lock", poll_interval=0.002)


def _try_lock(file: IO[str]) -> bool:
    from filelock import lock_descriptor

    return lock_descriptor(file.fileno(), blocking=False)
