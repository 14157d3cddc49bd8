"""Storing a run step by step as it is made, so that whatever ends its worker repeats at most the call in flight."""

import time
from dataclasses import dataclass

from machine_core.models.prompt import Model, Prompt
from machine_core.records.interruptions import Interruption
from machine_core.records.messages import AssistantMessage
from machine_core.records.run import Run
from machine_core.records.steps import StepCursor
from machine_core.sandbox.file_states import FileTracker, blobs_of
from machine_core.sandbox.protocol import InspectableSandbox
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.runs import shared_parts
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import tasks
from machine_workers.store.scheduling.tasks import NewStep, TaskProgress

_SUMMARY_FRESH_SECONDS = 2  # summing up takes time in proportion to the run so far


class Journal:
    """An attempt's first entry is the whole run so far. Each later one is only what is new."""

    def __init__(self, attempt: Attempt, run: Run, origin: Origin, *, is_free: bool) -> None:
        self._attempt = attempt
        self._run = run
        self._origin = origin
        self._is_free = is_free
        self._cursor = StepCursor()
        self._entries = 0
        self._replies_at_start = _replies(run)
        self._summed_up_at = 0.0
        self._named_blobs = blobs_of(run.sides)

    def track(self, side: Run, sandbox: InspectableSandbox) -> FileTracker:
        return FileTracker(side, sandbox, self._attempt.environments.blob)

    def catch_up(self) -> None:
        """Before a call: write whatever is not written yet, such as a reply that did not end the run after all."""
        is_behind = self._cursor.is_behind(self._run) if self._entries else _replies(self._run) > self._replies_at_start
        if is_behind:
            self.write()

    def write(self, files: FileTracker | None = None) -> None:
        new_blobs, unused = {}, set[str]()
        if files:
            new_blobs, named = files.record(), blobs_of(self._run.sides)
            unused, self._named_blobs = self._named_blobs - named, named
        step = self._cursor.advance(self._run)
        body, parts = shared_parts.split(step.model_dump_json()) if self._entries else (None, {})
        new_blobs |= parts
        entry = NewStep(self._progress(), self._run.id, self._entries, body, new_blobs, unused)
        self._entries += 1
        batches = self._attempt.host.batches
        # A paid call's reservation is committed no earlier than this, and waits. Blobs must not pile up in memory.
        if not (self._is_free or new_blobs or unused):
            batches.post(tasks.add_steps, entry)
        elif not batches.call(tasks.add_steps, entry):
            raise Interruption

    def _progress(self) -> TaskProgress:
        fence, is_first = self._attempt.claim.fence, not self._entries
        if not is_first and time.monotonic() - self._summed_up_at < _SUMMARY_FRESH_SECONDS:
            return TaskProgress(fence)
        self._summed_up_at = time.monotonic()
        rows = RunRows.of(self._run, self._origin, None, graded_in="", with_trajectory=is_first, is_running=True)
        return TaskProgress(fence, rows, rows.row["summary"])


def _replies(run: Run) -> int:
    return sum(len(side.replies) for side in run.sides)


@dataclass(frozen=True)
class JournaledModel:
    model: Model
    journal: Journal

    def complete(self, prompt: Prompt) -> AssistantMessage:
        self.journal.catch_up()
        return self.model.complete(prompt)
