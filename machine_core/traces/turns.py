"""Both formats want each reply with its calls and their results, on one clock."""

from collections.abc import Iterator
from dataclasses import dataclass

from machine_core.records.evidence import answered_calls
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
    answers = answered_calls(run.trajectory)
    for position, message in enumerate(run.trajectory):
        if isinstance(message, SystemMessage | UserMessage):
            yield Utterance(message, now)
        elif isinstance(message, AssistantMessage):
            asked, now = (message.request.started, message.request.ended) if message.request else (now, now)
            results = [answers.get((position, number)) for number in range(len(message.tool_calls))]
            calls = [_with_unique_id(call, used_ids) for call in message.tool_calls]
            yield TraceStep(message, asked, now, list(zip(calls, results, strict=True)))
            now = max([now, *(result.ended for result in results if result)])


def _with_unique_id(call: ToolCall, used: set[str]) -> ToolCall:
    unique = call.id or "call"
    while unique in used:
        unique = f"{unique}-{len(used)}"
    used.add(unique)
    return call.model_copy(update={"id": unique})
