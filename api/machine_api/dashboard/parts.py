"""Runs and changed files are shown as a list of texts. Each is folded, and paged if it is very long."""

import difflib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from machine_core.definition.snapshot import Snapshot
from machine_core.records.messages import AssistantMessage, Message, ToolCall, ToolResult, images_in
from machine_core.records.run import Run
from machine_core.records.text import as_text

_MOST_LINES_TO_ALIGN = 2_000  # aligning takes quadratic time


@dataclass(frozen=True)
class Part:
    kind: str
    label: str
    text: str
    span: tuple[float, float] | None = None
    failed: bool = False
    images: tuple[str, ...] = ()  # data URLs


@dataclass(frozen=True)
class FileChange:
    label: str
    before: str | None
    after: str | None
    kind = "diff"

    @property
    def verb(self) -> str:
        return "added" if self.before is None else "deleted" if self.after is None else "changed"

    @cached_property
    def text(self) -> str:
        before, after = (self.before or "").splitlines(), (self.after or "").splitlines()
        if max(len(before), len(after)) <= _MOST_LINES_TO_ALIGN:
            return "\n".join(list(difflib.unified_diff(before, after, lineterm=""))[2:])
        start = _shared(before, after)
        end = _shared(before[start:][::-1], after[start:][::-1])
        removed, added = before[start : len(before) - end], after[start : len(after) - end]
        header = f"@@ -{start + 1},{len(removed)} +{start + 1},{len(added)} @@"
        return "\n".join([header, *(f"-{line}" for line in removed), *(f"+{line}" for line in added)])


def _shared(one: list[str], other: list[str]) -> int:
    """Count the lines that both begin with."""
    differing = (n for n, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(differing, min(len(one), len(other)))


def file_changes(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> list[FileChange]:
    paths = sorted(before.keys() | after.keys())
    return [
        FileChange(path, before.get(path), after.get(path)) for path in paths if before.get(path) != after.get(path)
    ]


def snapshot_changes(before: Snapshot, after: Snapshot) -> list[FileChange]:
    def texts(snapshot: Snapshot) -> dict[str, str]:
        return {path: content.decode(errors="replace") for path, content in snapshot.files.items()}

    return file_changes(texts(before), texts(after))


def parts_of(run: Run) -> list[Part | FileChange]:
    parts: list[Part | FileChange] = [] if run.trajectory else [Part("user", "Input", run.input)]
    if run.counterpart and run.trajectory:
        parts.append(Part("system", f"Brief of {run.counterpart.machine}, who is the user", run.input))
    if run.history:
        parts.append(_folded("Earlier exchanges", run.history))
    parts += [_folded("An earlier attempt, which is not graded", attempt[2:]) for attempt in run.earlier_attempts]
    parts += _in_order(run)
    if run.expected is not None:
        parts.append(Part("expected", "Expected", as_text(run.expected)))
    return [*parts, *file_changes(run.start_files, run.start_files | run.file_changes)]


def _folded(label: str, messages: list[Message]) -> Part:
    said = (f"{part.label}: {part.text}" for message in messages for part in _message(message))
    images = tuple(url for message in messages for url in _images(message))
    return Part("system", label, "\n\n".join(said), images=images)


def _in_order(run: Run) -> Iterator[Part]:
    """List its messages, with each failed request where it happened."""
    failures = deque(
        Part("failure", "Failed request", request.error or "", (request.started, request.ended), True)
        for request in sorted(run.failed_requests, key=lambda request: request.ended)
    )
    for part in (part for message in run.trajectory for part in _message(message)):
        while part.span and failures and failures[0].span and failures[0].span[0] < part.span[0]:
            yield failures.popleft()
        yield part
    yield from failures


def changed_no_file(run: Run) -> bool:
    """Tell whether a run changed nothing, though it had files to work on."""
    had_files = bool(run.files) or run.sandbox_changes is not None
    is_unchanged = all(run.files.get(path) == text for path, text in run.file_changes.items())
    return had_files and is_unchanged and not run.sandbox_changes and run.stop_reason is not None


def _message(message: Message) -> Iterator[Part]:
    if isinstance(message, AssistantMessage):
        if message.sent and (added := [one for one in message.sent.added if not isinstance(one, int)]):
            yield _folded("What the agent sent", added)
        said = [Part("reasoning", "Reasoning", message.reasoning)] if message.reasoning else []
        if message.text or not message.tool_calls:
            said.append(Part("reply", "Reply", message.text))
        said += (Part("call", f"Calls {call.name}", _arguments(call)) for call in message.tool_calls)
        if message.loop_fault:
            said.append(Part("failure", "Its own loop failed", message.loop_fault, failed=True))
        span = (message.request.started, message.request.ended) if message.request else None
        other = f", on {message.request.model}" if message.request and message.sent and message.sent.is_mapped else ""
        yield Part(said[0].kind, said[0].label + other, said[0].text, span)
        yield from said[1:]
    elif isinstance(message, ToolResult):
        span = message.started, message.ended
        yield Part("tool", f"{message.name} gave", message.text, span, message.is_error, _images(message))
    elif message.parts or message.role != "system":
        label = "Instructions" if message.role == "system" else "Input"
        yield Part(message.role, label, message.text, images=_images(message))


def _images(message: Message) -> tuple[str, ...]:
    """Give only those that the run holds, since the page loads nothing from elsewhere."""
    return tuple(image.url for image in images_in(message.content) if image.base64)


def _arguments(call: ToolCall) -> str:
    """Put one argument on each line, so that code in them reads as code."""

    def line(name: str, value: object) -> str:
        text = as_text(value)
        return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"

    return "\n".join(line(name, value) for name, value in (call.parsed_arguments or {}).items()) or call.arguments
