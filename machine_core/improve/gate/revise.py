"""A new snapshot from an old one and some changed files."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import Snapshot
from machine_core.jobs.spec import JobSpec


class ReviseSpec(JobSpec):
    """Stores the new snapshot. It fails, saying why, if the files do not define a machine."""

    Result = Manifest
    kind: Literal["revise"] = "revise"

    machine: Manifest
    files: dict[str, str | None] = Field(description="By path in the machine's own folder. Null deletes.")

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine]


def revised(base: Snapshot, files: Mapping[str, str | None]) -> Snapshot:
    changes = {f"{base.machine}/{path}": None if text is None else text.encode() for path, text in files.items()}
    merged = {**base.files, **changes}
    return Snapshot(machine=base.machine, files={path: data for path, data in merged.items() if data is not None})


def differing_paths(one: Snapshot, other: Snapshot) -> list[str]:
    return sorted(path for path in {*one.files, *other.files} if one.files.get(path) != other.files.get(path))


def model_files(model: str) -> dict[str, str | None]:
    """The change that gives this model to a machine that uses `model_from`."""
    return {MODEL_FILE: json.dumps({"model": model}) + "\n"}
