"""A machine's files at one moment, known by their hash."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from machine_core.definition.machine import NAME_PATTERN
from machine_core.records.base import Record
from machine_core.records.limits import MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILES, MIB
from machine_core.records.paths import tree_problem

MachineName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]


class Snapshot(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    machine: MachineName
    files: dict[str, bytes] = Field(description="By path below the machines folder. In JSON, URL-safe base64.")

    @field_validator("files")
    @classmethod
    def _can_be_unpacked(cls, files: dict[str, bytes]) -> dict[str, bytes]:
        if len(files) > MAX_SNAPSHOT_FILES or sum(map(len, files.values())) > MAX_SNAPSHOT_BYTES:
            raise ValueError(
                f"a snapshot holds at most {MAX_SNAPSHOT_FILES:,} files and {MAX_SNAPSHOT_BYTES // MIB} MiB"
            )
        if problem := tree_problem(files):
            raise ValueError(problem)
        return files

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256(self.machine.encode())
        for path, content in sorted(self.files.items()):
            digest.update(b"\0%b\0%d\0%b" % (path.encode(), len(content), content))
        return digest.hexdigest()

    def unpack(self, folder: Path) -> None:
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
