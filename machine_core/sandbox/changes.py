"""Recording what a run did to its sandbox's files."""

import hashlib
import os
from collections.abc import Mapping
from urllib.parse import quote

from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.paths import path_problem
from machine_core.records.text import well_formed
from machine_core.sandbox.protocol import FileEntry, InspectableSandbox

MAX_NEW_FILES = 1_000
MAX_CHANGED_BYTES = MAX_CASE_BYTES

_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})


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


def _holds(sandbox: InspectableSandbox, entry: FileEntry, text: str) -> bool:
    text = well_formed(text)
    if entry.kind != "file" or entry.size != len(content := text.encode()):
        return False
    with sandbox.open(entry.path) as file:
        return file.read() == content


def _text(sandbox: InspectableSandbox, entry: FileEntry) -> str | None:
    with sandbox.open(entry.path) as file:
        content = file.read()
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _note(sandbox: InspectableSandbox, entry: FileEntry) -> str:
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
