"""A run is stored step by step as it is made, so a crash loses at most the call in flight."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from machine_core.definition.machine import Machine
from machine_core.models.prompt import Model, Prompt
from machine_core.records.messages import AssistantMessage, Message
from machine_core.records.run import Run
from machine_core.records.steps import RunStep, StepCursor
from machine_core.sandbox.changes import FileTracker, blobs_of

_SUMMARY_FRESH_SECONDS = 2  # Summing up takes time in proportion to the run so far.


@dataclass(frozen=True)
class Entry:
    """Entry 0 stands for the whole run so far. Each later one holds only what is new."""

    number: int
    step: RunStep
    is_summary_due: bool
    new_blobs: Mapping[str, bytes]
    unused_blobs: Collection[str]


class Recorder(Protocol):
    """A recorder keeps one run. Any method may raise an `Interruption`."""

    # A recorder that can resume its run reads the stored pieces of its files with this. Any other has None.
    blob: Callable[[str], bytes] | None

    def recording(self, new: Run) -> AbstractContextManager[Run]:
        """Give the run to go on with, which is `new` or an earlier attempt's. Store it whole, however it ends."""

    def add(self, run: Run, entry: Entry) -> None:
        """Store the entry no later than the next paid call is made."""

    def hear(self, speaker: Machine, message: Message) -> None:
        """Take note of a message that the run has gained."""


class Journal:
    """The journal cuts a growing run into entries for its recorder."""

    def __init__(self, recorder: Recorder, run: Run) -> None:
        self._recorder = recorder
        self._run = run
        self._cursor = StepCursor()
        self._entries = 0
        self._replies_at_start = _replies(run)
        self._summary_due_at = 0.0
        self._named_blobs = blobs_of(run.sides)

    def catch_up(self) -> None:
        """Write what is not written yet. A run that can be resumed has nothing to lose before its first reply."""
        if self._entries:
            is_behind = self._cursor.is_behind(self._run)
        else:
            is_behind = not self._recorder.blob or _replies(self._run) > self._replies_at_start
        if is_behind:
            self.write()

    def start_over(self) -> None:
        """The run has shrunk, which no step can tell, so it is stored whole again."""
        self._cursor, self._entries, self._summary_due_at = StepCursor(), 0, 0.0
        self.write()

    def write(self, files: FileTracker | None = None) -> None:
        new_blobs, unused = {}, set[str]()
        if files:
            new_blobs, named = files.record(), blobs_of(self._run.sides)
            unused, self._named_blobs = self._named_blobs - named, named
        if is_summary_due := time.monotonic() >= self._summary_due_at:
            self._summary_due_at = time.monotonic() + _SUMMARY_FRESH_SECONDS
        entry = Entry(self._entries, self._cursor.advance(self._run), is_summary_due, new_blobs, unused)
        self._entries += 1
        self._recorder.add(self._run, entry)


def _replies(run: Run) -> int:
    return sum(len(side.replies) + len(side.side_calls) for side in run.sides)


@dataclass(frozen=True)
class JournaledModel:
    model: Model
    journal: Journal

    def complete(self, prompt: Prompt) -> AssistantMessage:
        self.journal.catch_up()
        return self.model.complete(prompt)
