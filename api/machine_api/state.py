"""The workspace's .machine folder: the embedded store, and what a running `machine up` leaves for its clients."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
    def being_up(self) -> Iterator[None]:
        """The lock dies with its process, so an address left by a killed `machine up` is never believed."""
        with (self.made() / "up.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(f"`machine up` is already running in {self.workspace.root}.") from None
            (self.folder / "up.json").unlink(missing_ok=True)
            try:
                yield
            finally:
                (self.folder / "up.json").unlink(missing_ok=True)

    def announce(self, address: Address) -> None:
        self.write_secret("up.json", address.model_dump_json())

    def running_up(self) -> Address | None:
        try:
            address = Address.model_validate_json((self.folder / "up.json").read_bytes())
            with (self.folder / "up.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return address
        except (OSError, ValueError):
            pass
        return None
