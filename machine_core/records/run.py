"""A run is the record of one use of a machine."""

import json
import math
import time
from collections.abc import Iterable
from operator import attrgetter, not_
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from machine_core.records.base import Record, new_id
from machine_core.records.case import CaseTool
from machine_core.records.environment import Reward
from machine_core.records.faults import STOPPED_AT_WORK, GraderFault, StopReason
from machine_core.records.files import FileState
from machine_core.records.inspect_sample import InspectResult
from machine_core.records.messages import (
    AssistantMessage,
    Message,
    ModelRequest,
    SideCall,
    ToolCall,
    ToolResult,
    note_once,
)
from machine_core.records.money import Nanos
from machine_core.records.usage import Usage, total_usage


class Run(Record):
    """It grows as the agent works, so whatever interrupts the agent leaves a record to store and go on from."""

    model_config = ConfigDict(frozen=False)

    id: str = Field(default_factory=new_id)
    machine: str = ""
    version: str = ""
    snapshot: str = ""
    harness: str = ""
    model: str = ""
    agent: str | None = Field(None, exclude_if=not_, description="The machine's own, with its version.")
    case_id: str | None = None
    trial: int = 1
    started_at: float = Field(default_factory=time.time, ge=0, le=2**35)
    conditions: dict[str, str] = Field(
        default_factory=dict, exclude_if=not_, description="In a suite: what its worker had installed and set."
    )
    reused_from: str | None = Field(None, exclude_if=not_, description="The run of which this is a copy.")
    reused_from_job: str | None = Field(None, exclude_if=not_, description="The job that made that run.")

    input: str
    expected: Any = None
    earlier_expected: list[Any] = Field(
        default_factory=list, exclude_if=not_, description="What it was before each correction."
    )
    metadata: dict[str, Any] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict, description="The files at the start.")
    tools: list[CaseTool] = Field(default_factory=list, exclude_if=not_, description="Those that its case brought.")
    has_all_files: bool = Field(True, description="False in a person's own folder, of which it holds what it touched.")

    history: list[Message] = Field(default_factory=list, description="A session's earlier exchanges, as context.")
    trajectory: list[Message] = Field(default_factory=list)
    failed_requests: list[ModelRequest] = Field(default_factory=list)
    side_calls: list[SideCall] = Field(default_factory=list, exclude_if=not_)
    earlier_attempts: list[list[Message]] = Field(
        default_factory=list,
        exclude_if=not_,
        description="Trajectories that an outside agent did not repeat when it started again.",
    )
    file_changes: dict[str, str | None] = Field(default_factory=dict, description="New text, or None if deleted.")
    sandbox_changes: dict[str, FileState | None] | None = Field(
        None, description="The same exactly, to go on from. Paths are percent-encoded."
    )
    step_changes: list[dict[str, FileState | None]] = Field(
        default_factory=list,
        exclude_if=not_,
        description="As each earlier step of a task left them, in a run of release 0.2.0.",
    )
    reward: Reward | None = Field(None, exclude_if=not_)
    inspect: InspectResult | None = Field(None, exclude_if=not_)
    patch: str = Field("", exclude_if=not_, description="In an environment: the same, as a diff.")
    replaced_files: dict[str, str] = Field(
        default_factory=dict, exclude_if=not_, description="There, what the changed files held."
    )
    counterpart: "Run | None" = Field(None, description="The other side of a conversation.")
    stop_reason: StopReason | None = Field(None, description="None while the run is unfinished.")
    error: str | None = Field(None, description="The fault that left it unfinished.")
    output_model: SkipJsonSchema[type[BaseModel] | None] = Field(None, exclude=True, repr=False)  # set for graders
    hides_time: SkipJsonSchema[bool] = Field(False, exclude=True, repr=False)  # set for graders, unless `is_timed`
    scores: SkipJsonSchema[dict[str, float]] = Field(default_factory=dict, exclude=True, repr=False)  # set for metrics

    def note_request(self, request: ModelRequest) -> None:
        """An answered request is kept on its reply, and a failed one has no other place."""
        if request.error:
            note_once(self.failed_requests, request)

    def set_aside(self) -> int:
        """An outside agent starts from the top, so its steps so far become an earlier attempt. Return their number."""
        if steps := len(self.trajectory[2:]):
            self.earlier_attempts.append(self.trajectory.copy())
            del self.trajectory[2:]
            self._drop_repeated_attempts()
        return steps

    def forget_bodies(self) -> None:
        """Let go of what served only to answer an outside agent again, once the run has ended."""
        self._drop_repeated_attempts()
        for kept in (self.trajectory, *self.earlier_attempts):
            kept[:] = [one.model_copy(update={"body": None}) if getattr(one, "body", None) else one for one in kept]
        self.side_calls[:] = [call.model_copy(update={"body": None}) for call in self.side_calls]

    def _drop_repeated_attempts(self) -> None:
        seen, kept = set(_answered(self.trajectory)), []
        for attempt in reversed(self.earlier_attempts):
            if not seen.issuperset(requests := _answered(attempt)):
                kept.append(attempt)
                seen.update(requests)
        self.earlier_attempts[:] = reversed(kept)  # in place, since a turn's run is a shallow copy of the whole

    @property
    def start_files(self) -> dict[str, str]:
        """Of an environment's files, the record knows only those that changed."""
        return self.replaced_files | self.files

    @property
    def sides(self) -> list["Run"]:
        return [self, self.counterpart] if self.counterpart else [self]

    @property
    def messages(self) -> list[Message]:
        """The model saw and said these: the trajectory, with the history after its instructions."""
        return [*self.trajectory[:1], *self.history, *self.trajectory[1:]]

    @property
    def replies(self) -> list[AssistantMessage]:
        return [message for message in self.trajectory if message.role == "assistant"]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [message for message in self.trajectory if message.role == "tool"]

    @property
    def output(self) -> str:
        """This is the last reply's text, without reasoning. It is empty if the run stopped before it answered."""
        replies = self.replies
        if not replies or self.stop_reason in STOPPED_AT_WORK:
            return ""
        is_earlier_reply = self.stop_reason == "filtered" and self.trajectory[-1] is not replies[-1]
        return "" if is_earlier_reply else replies[-1].text

    @property
    def final_calls(self) -> list[ToolCall]:
        """Where its case brought tools, a run may end with calls in place of a text."""
        last = self.trajectory[-1] if self.tools and self.stop_reason == "finished" else None
        return last.tool_calls if isinstance(last, AssistantMessage) else []

    @property
    def has_answer(self) -> bool:
        if self.counterpart and self.stop_reason in ("finished", "turn_limit"):  # A goodbye needs no reply.
            return any(reply.text.strip() for reply in self.replies)
        if self.inspect:  # Its scorers may judge what the model did, and not what it said last.
            return any(reply.text.strip() or reply.tool_calls for reply in self.replies)
        return bool(self.output.strip() or self.final_calls)

    @property
    def parsed(self) -> Any:
        """Read the output as the machine's pydantic `output_schema`, or else as JSON. Give None if it does not fit."""
        if self.stop_reason == "invalid_output":
            return None
        try:
            return self.output_model.model_validate_json(self.output) if self.output_model else json.loads(self.output)
        except (ValueError, RecursionError):
            return None

    @property
    def requests(self) -> list[ModelRequest]:
        answered = _answered(self.trajectory)
        if self.earlier_attempts:  # A reply that was used again stands in several.
            answered += {one for attempt in self.earlier_attempts for one in _answered(attempt)} - set(answered)
        others = [*(call.request for call in self.side_calls if not call.is_judging), *self.failed_requests]
        return sorted([*answered, *others], key=lambda request: request.started)

    @property
    def judge_requests(self) -> list[ModelRequest]:
        """An Inspect task's scorers work inside the run, but what they spend is not the agent's."""
        return [call.request for call in self.side_calls if call.is_judging]

    @property
    def usage(self) -> Usage:
        return total_usage(request.usage for request in self.requests)

    @property
    def cost(self) -> Nanos:
        return sum(request.cost for request in self.requests)

    @property
    def is_timed(self) -> bool:
        """Tell whether its seconds are its latency. They leave out each request at a cheaper tier."""
        return not any(request.was_queued for side in self.sides for request in side.requests)

    @property
    def model_seconds(self) -> float:
        """Only answered requests count. One that failed is the provider's time, not the run's."""
        return self._shown(_covered(self._timed_requests))

    @property
    def tool_seconds(self) -> float:
        if not (results := self.tool_results):
            return 0.0
        requests = self._timed_requests
        return max(0.0, _covered([*requests, *results]) - _covered(requests))

    @property
    def seconds(self) -> float:
        """The model's and the tools' time counts, but waiting for a turn does not. Overlapping times count once."""
        return self._shown(_covered([*self._timed_requests, *self.tool_results]))

    def _shown(self, seconds: float) -> float:
        if self.hides_time:
            raise GraderFault("It reads the run's time, which a cheaper tier does not measure. Run without --tier.")
        return seconds

    @property
    def _timed_requests(self) -> list[ModelRequest]:
        at_work = (call.request for call in self.side_calls if not (call.at_import or call.is_judging))
        return [request for request in (*_answered(self.trajectory), *at_work) if not request.was_queued]


def _answered(trajectory: list[Message]) -> list[ModelRequest]:
    return [one.request for one in trajectory if one.role == "assistant" and one.request]


def _covered(spans: Iterable[ModelRequest | ToolResult]) -> float:
    """Count the seconds in which at least one of them was under way."""
    seconds, reached = 0.0, -math.inf
    for started, ended in sorted(map(attrgetter("started", "ended"), spans)):
        if started > reached:
            reached = started
        if ended > reached:
            seconds, reached = seconds + (ended - reached), ended
    return seconds


def reasoning_of(run: Run) -> str:
    """Give all that the model thought, turn by turn."""
    return "\n\n".join(reply.reasoning for reply in run.replies if reply.reasoning)


class Stopwatch:
    """It counts the seconds since the start of an attempt."""

    def __init__(self, elapsed: float = 0.0) -> None:
        self._zero = time.monotonic() - elapsed

    @classmethod
    def continuing(cls, run: Run) -> "Stopwatch":
        """Time stands still while a run is paused."""
        ends = [request.ended for side in run.sides for request in side.requests]
        ends += [result.ended for side in run.sides for result in side.tool_results]
        return cls(max(ends, default=0.0))

    def __call__(self) -> float:
        return round(time.monotonic() - self._zero, 6)
