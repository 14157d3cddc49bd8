"""A check can ask these things of a run: which files it left, and which tools it called."""

import difflib
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from machine_core.records.messages import AssistantMessage, Message, ToolCall, ToolResult
from machine_core.records.run import Run

_MOST_LINES_TO_ALIGN = 2_000  # aligning takes quadratic time at best


def final_files(run: Run) -> dict[str, str]:
    """Give the text of every file as the run left it, by path."""
    return {path: text for path, text in (run.files | run.file_changes).items() if text is not None}


def changed_files(run: Run) -> list[str]:
    """List the paths that the run added, edited or deleted, sorted."""
    start = run.start_files
    return sorted(path for path, text in run.file_changes.items() if text != start.get(path))


def added_lines(run: Run) -> list[str]:
    """List the lines that a diff of the run's files would mark with a plus, file after file."""
    start = run.start_files
    return [
        line
        for path in changed_files(run)
        for line in _added(start.get(path, "").splitlines(), (run.file_changes[path] or "").splitlines())
    ]


def _added(before: list[str], after: list[str]) -> list[str]:
    if max(len(before), len(after)) > _MOST_LINES_TO_ALIGN:
        unused = Counter(before)
        added = []
        for line in after:
            unused[line] -= 1
            if unused[line] < 0:
                added.append(line)
        return added
    edits = difflib.SequenceMatcher(None, before, after).get_opcodes()
    return [line for kind, _, _, start, end in edits if kind in ("insert", "replace") for line in after[start:end]]


@dataclass(frozen=True)
class ToolUse:
    """`arguments` is empty if they were no JSON object, and `result` is empty if the run ended before it came."""

    name: str
    arguments: dict[str, Any]
    result: str
    is_error: bool


def tool_calls(run: Run, name: str | None = None) -> list[ToolUse]:
    """List the run's calls in order: all of them, or those of one tool."""
    return [
        ToolUse(
            call.name,
            call.parsed_arguments or {},
            result.text if result else "",
            result.is_error if result else call not in run.final_calls,
        )
        for call, result in calls_and_results(run)
        if name in (None, call.name)
    ]


def calls_and_results(run: Run) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    results = answered_calls(run.trajectory)
    for place, message in enumerate(run.trajectory):
        if isinstance(message, AssistantMessage):
            yield from ((call, results.get((place, number))) for number, call in enumerate(message.tool_calls))


def answered_calls(trajectory: list[Message]) -> dict[tuple[int, int], ToolResult]:
    """Give each result, by the place of its reply and the number of its call there.

    Results follow their calls in order, since some servers give every call the same id. An outside agent's may come
    at any time, and say themselves which call they answer.
    """
    results = {}
    waiting: deque[tuple[int, int]] = deque()
    for place, message in enumerate(trajectory):
        if isinstance(message, AssistantMessage):
            waiting = deque((place, number) for number in range(len(message.tool_calls)))
        elif isinstance(message, ToolResult) and message.answers:
            results[place - message.answers[0], message.answers[1]] = message
        elif isinstance(message, ToolResult) and waiting:
            results[waiting.popleft()] = message
    return results
