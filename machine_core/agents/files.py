"""Giving a run its sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager

from machine_core.definition.machine import Machine
from machine_core.records.run import Run
from machine_core.sandbox.changes import changes_in
from machine_core.sandbox.protocol import InspectableSandbox, Sandboxes


@contextmanager
def sandbox_for(machine: Machine, run: Run, sandboxes: Sandboxes) -> Iterator[InspectableSandbox | None]:
    """Holding the run's starting files, if the machine uses any. What it holds at the end goes on the run."""
    if not machine.uses_files:
        yield None
        return
    with sandboxes(run.files) as sandbox:
        try:
            yield sandbox
        finally:
            run.file_changes = changes_in(sandbox, run.files)
