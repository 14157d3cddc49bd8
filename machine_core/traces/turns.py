"""A trajectory as both formats want it: each reply with its calls and their results, on one clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile, zip_longest

from machine_core.records.messages import AssistantMessage, SystemMessage, ToolCall, ToolResult, UserMessage
from machine_core.records.run import Run


@dataclass(frozen=True)
class Utterance:
    message: SystemMessage | UserMessage
    at: float


@dataclass(frozen=True)
class TraceStep:
    reply: AssistantMessage
    asked: float
    answered: float
    calls: list[tuple[ToolCall, ToolResult | None]]  # each id is unique in the run, as readers need


def unfold(run: Run) -> Iterator[Utterance | TraceStep]:
    """Times are seconds from the run's start. What was not timed stands at the last time that was."""
    now, used_ids = 0.0, set[str]()
    for position, message in enumerate(run.trajectory):
        if isinstance(message, SystemMessage | UserMessage):
            yield Utterance(message, now)
        elif isinstance(message, AssistantMessage):
            asked, now = (message.request.started, message.request.ended) if message.request else (now, now)
            after = run.trajectory[position + 1 : position + 1 + len(message.tool_calls)]
            results = [one for one in takewhile(lambda one: one.role == "tool", after) if isinstance(one, ToolResult)]
            calls = [_with_unique_id(call, used_ids) for call in message.tool_calls]
            yield TraceStep(message, asked, now, list(zip_longest(calls, results)))
            now = max([now, *(result.ended for result in results)])


def _with_unique_id(call: ToolCall, used: set[str]) -> ToolCall:
    unique = call.id or "call"
    while unique in used:
        unique = f"{unique}-{len(used)}"
    used.add(unique)
    return call.model_copy(update={"id": unique})
