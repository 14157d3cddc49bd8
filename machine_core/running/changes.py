"""What a run did: the files it left and the tools it called."""

import difflib
import hashlib
import json
import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from machine_core.limits import MAX_CASE_BYTES
from machine_core.paths import path_problem
from machine_core.running.run import Run
from machine_core.running.sandbox import Entry, InspectableSandbox
from machine_core.running.trajectory import AssistantMessage, ToolCall, ToolResult
from machine_core.text import well_formed

MAX_NEW_FILES = 1_000
MAX_CHANGED_BYTES = MAX_CASE_BYTES

_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
_MOST_LINES_TO_ALIGN = 2_000  # aligning takes quadratic time at best


def is_cache(name: str) -> bool:
    return name in _CACHES


def changes_in(sandbox: InspectableSandbox, start_files: Mapping[str, str]) -> dict[str, str | None]:
    """Each changed file's new text, or None if it is gone. What cannot be kept as text is kept as a note on it."""
    entries = {entry.path: entry for entry in sandbox.entries()}
    files = {path: entry for path, entry in entries.items() if entry.kind != "folder"}
    new = [
        entry for path, entry in files.items() if path not in start_files and not any(map(is_cache, path.split("/")))
    ]
    new.sort(key=lambda entry: (entry.path.count("/"), entry.path))  # a project's own files lie nearer the top
    kept = [files[path] for path in start_files if path in files] + new[:MAX_NEW_FILES]

    changes: dict[str, str | None] = {path: None for path in start_files if path not in files}
    taken = {*entries, *start_files}
    room = MAX_CHANGED_BYTES
    for entry in sorted(kept, key=lambda entry: entry.size):
        if entry.path in start_files and _holds(sandbox, entry, start_files[entry.path]):
            continue
        text = _text(sandbox, entry) if entry.kind == "file" and entry.size <= room else None
        room -= 0 if text is None else entry.size
        path = _unused(_escaped(entry.path), taken) if path_problem(entry.path) else entry.path
        changes[path] = _note(sandbox, entry) if text is None else text
    if unrecorded := len(new[MAX_NEW_FILES:]):
        changes[_unused("unrecorded-files", taken)] = f"[{unrecorded:,} more new files, not recorded]\n"
    return dict(sorted(changes.items()))


def _holds(sandbox: InspectableSandbox, entry: Entry, text: str) -> bool:
    text = well_formed(text)
    if entry.kind != "file" or entry.size != len(content := text.encode()):
        return False
    with sandbox.open(entry.path) as file:
        return file.read() == content


def _text(sandbox: InspectableSandbox, entry: Entry) -> str | None:
    with sandbox.open(entry.path) as file:
        content = file.read()
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _note(sandbox: InspectableSandbox, entry: Entry) -> str:
    if entry.kind == "link":
        return f"[a link to {entry.target!r:.200}]\n"
    if entry.kind == "special":
        return "[a FIFO or socket]\n"
    with sandbox.open(entry.path) as file:
        digest = hashlib.sha256()
        while chunk := file.read(65536):
            digest.update(chunk)
    return f"[a binary or large file of {entry.size:,} bytes, SHA-256 {digest.hexdigest()}]\n"


def _escaped(path: str) -> str:
    return quote(os.fsencode(path), safe="")[:200]


def _unused(name: str, taken: set[str]) -> str:
    unused, number = name, 1
    while unused in taken:
        unused, number = f"{name}~{number}", number + 1
    taken.add(unused)
    return unused


def final_files(run: Run) -> dict[str, str]:
    """The text of every file as the run left it, by path."""
    return {path: text for path, text in (run.files | run.file_changes).items() if text is not None}


def changed_files(run: Run) -> list[str]:
    """The paths that the run added, edited or deleted, sorted."""
    return sorted(path for path, text in run.file_changes.items() if text != run.files.get(path))


def added_lines(run: Run) -> list[str]:
    """The lines that a diff of the run's files would mark with a plus, file after file."""
    return [
        line
        for path in changed_files(run)
        for line in _added(run.files.get(path, "").splitlines(), (run.file_changes[path] or "").splitlines())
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
    """One call. `arguments` is empty if they were no JSON object, and `result` if the run ended before it came."""

    name: str
    arguments: dict[str, Any]
    result: str
    is_error: bool


def tool_calls(run: Run, name: str | None = None) -> list[ToolUse]:
    """The run's calls in order: all of them, or those of one tool."""
    return [
        ToolUse(call.name, _parsed(call.arguments), result.text if result else "", result.is_error if result else True)
        for call, result in _calls_and_results(run)
        if name in (None, call.name)
    ]


def _calls_and_results(run: Run) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    """Paired by position, since some servers give every call the same id."""
    waiting: deque[ToolCall] = deque()
    for message in run.trajectory:
        if isinstance(message, AssistantMessage):
            yield from ((call, None) for call in waiting)
            waiting = deque(message.tool_calls)
        elif isinstance(message, ToolResult) and waiting:
            yield waiting.popleft(), message
    yield from ((call, None) for call in waiting)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
