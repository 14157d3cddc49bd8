"""These functions make a new snapshot from an old one and some changed files."""

import json
from collections.abc import Mapping

from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import Snapshot
from machine_core.jobs.spec import JobFailed
from machine_core.jobs.step import StepContext, step
from machine_core.records.errors import describe


@step()
def revise(context: StepContext, *, machine: Manifest, files: dict[str, str | None]) -> Manifest:
    """Store the new snapshot. The paths are in the machine's own folder, and None deletes a file."""
    try:
        snapshot = revised(context.get_snapshot(machine.snapshot), files)
    except ValueError as error:
        raise JobFailed(describe(error)) from None
    manifest = load_snapshot(snapshot).manifest
    context.put_snapshot(snapshot)
    return manifest


def revised(base: Snapshot, files: Mapping[str, str | None]) -> Snapshot:
    changes = {f"{base.machine}/{path}": None if text is None else text.encode() for path, text in files.items()}
    merged = {**base.files, **changes}
    return Snapshot(machine=base.machine, files={path: data for path, data in merged.items() if data is not None})


def differing_paths(one: Snapshot, other: Snapshot) -> list[str]:
    return sorted(path for path in {*one.files, *other.files} if one.files.get(path) != other.files.get(path))


def model_files(model: str) -> dict[str, str | None]:
    """Make the change that gives this model to a machine that uses `model_from`."""
    return {MODEL_FILE: json.dumps({"model": model}) + "\n"}
