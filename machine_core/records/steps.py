"""A run is stored as a series of steps, each holding only what is new, so that storing it takes linear time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import not_
from typing import Any

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.files import FileState
from machine_core.records.messages import AssistantMessage, Message, ModelRequest, SideCall
from machine_core.records.run import Run


class RunStep(Record):
    messages: list[Message] = Field(default_factory=list)
    failed_requests: list[ModelRequest] = Field(default_factory=list)
    side_calls: list[SideCall] = Field(default_factory=list, exclude_if=not_)
    files: dict[str, FileState | None] = Field(default_factory=dict, description="Joins the run's `sandbox_changes`.")
    reverted: list[str] = Field(default_factory=list, description="Paths that are as they started again.")
    step_changes: list[dict[str, FileState | None]] = Field(default_factory=list, exclude_if=not_)
    counterpart: "RunStep | None" = None

    def apply_to(self, run: Run) -> None:
        run.trajectory += self.messages
        run.failed_requests += self.failed_requests
        run.side_calls += self.side_calls
        run.step_changes += self.step_changes
        if self.files or self.reverted:
            run.sandbox_changes = run.sandbox_changes or {}
            run.sandbox_changes |= self.files
            for path in self.reverted:
                run.sandbox_changes.pop(path, None)
        if self.counterpart and run.counterpart:
            self.counterpart.apply_to(run.counterpart)


@dataclass
class StepCursor:
    """The cursor marks how much of a run its steps have told. The run may only grow meanwhile."""

    messages: int = 0
    failed_requests: int = 0
    side_calls: int = 0
    files: dict[str, FileState | None] = field(default_factory=dict)
    counterpart: "StepCursor | None" = None

    def is_behind(self, run: Run) -> bool:
        other_is = self.counterpart and run.counterpart and self.counterpart.is_behind(run.counterpart)
        return self.messages < len(run.trajectory) or self.side_calls < len(run.side_calls) or bool(other_is)

    def advance(self, run: Run) -> RunStep:
        """Give what is new since the last call."""
        now, before = run.sandbox_changes or {}, self.files
        if run.counterpart and not self.counterpart:
            self.counterpart = StepCursor()
        step = RunStep(
            messages=run.trajectory[self.messages :],
            failed_requests=run.failed_requests[self.failed_requests :],
            side_calls=run.side_calls[self.side_calls :],
            files={path: state for path, state in now.items() if path not in before or before[path] != state},
            reverted=[path for path in before if path not in now],
            counterpart=self.counterpart.advance(run.counterpart) if self.counterpart and run.counterpart else None,
        )
        self.messages, self.side_calls, self.files = len(run.trajectory), len(run.side_calls), dict(now)
        self.failed_requests += len(step.failed_requests)  # Another call's thread may have added one meanwhile.
        return step


def prompts_sent(trajectory: list[Message]) -> dict[int, tuple[list[Message], list[dict[str, Any]]]]:
    """Give the messages and the tools that each reply answered, by its place."""
    prompts: dict[int, tuple[list[Message], list[dict[str, Any]]]] = {}
    for place, reply in enumerate(trajectory):
        if isinstance(reply, AssistantMessage) and (sent := reply.sent):
            before, tools = prompts[place - sent.follows] if sent.follows else ([], [])
            kept = [*before, trajectory[place - sent.follows]][: sent.kept]
            added = [trajectory[place - one] if isinstance(one, int) else one for one in sent.added]
            prompts[place] = kept + added, tools if sent.tools is None else sent.tools
    return prompts


def shared_start(messages: Sequence[object], others: Sequence[object]) -> int:
    """Count the messages that both start with."""
    pairs = zip(messages, others, strict=False)
    return sum(takewhile(bool, (one is other or one == other for one, other in pairs)))
