"""What a run did to its files is recorded as text for graders, and byte for byte so that another worker can go on."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from urllib.parse import quote

from machine_core.records.files import FileState, path_problem
from machine_core.records.limits import MAX_CASE_BYTES, MIB
from machine_core.records.run import Run
from machine_core.records.text import well_formed
from machine_core.sandbox.protocol import FileEntry, InspectableSandbox

MAX_NEW_FILES = 1_000
MAX_CHANGED_BYTES = MAX_CASE_BYTES

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})

BLOB_BYTES = 1 * MIB  # so that a small edit of a large file stores little


def is_cache(name: str) -> bool:
    return name in CACHES


def changes_in(sandbox: InspectableSandbox, start_files: Mapping[str, str]) -> dict[str, str | None]:
    """Give each changed file's new text, or None if it is gone. What cannot be kept as text is kept as a note on it."""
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


class FileTracker:
    """It is made on a sandbox that holds the run's starting files, and brings that to where the run stands."""

    def __init__(self, run: Run, sandbox: InspectableSandbox, blob: Callable[[str], bytes]) -> None:
        self._run = run
        self._sandbox = sandbox
        self._start = _states(sandbox, lambda digest, content: None)
        sandbox.restore(run.sandbox_changes or {}, blob)
        if run.sandbox_changes is None and run.file_changes:  # 0.1.0 kept only the text
            sandbox.restore({encoded(path): None for path, text in run.file_changes.items() if text is None}, blob)
            for path, text in run.file_changes.items():
                if text is not None:
                    sandbox.write(path, text)
        else:
            run.sandbox_changes = run.sandbox_changes or {}

    def record(self) -> dict[str, bytes]:
        """Bring the run's `sandbox_changes` up to date. Return the blobs that they did not name before."""
        known, new = blobs_of([self._run]), dict[str, bytes]()

        def see(digest: str, content: bytes) -> None:
            if digest not in known:
                new[digest] = content

        now = _states(self._sandbox, see)
        changes = {path: state for path, state in now.items() if not _is_same(state, self._start.get(path))}
        self._run.sandbox_changes = {**dict.fromkeys(self._start.keys() - now.keys()), **changes}
        return {digest: new[digest] for digest in blobs_of([self._run]) - known}


def blobs_of(runs: Collection[Run]) -> set[str]:
    kept = (changes for run in runs for changes in (run.sandbox_changes or {}, *run.step_changes))
    states = (state for changes in kept for state in changes.values() if state)
    return {digest for state in states for digest in state.blobs}


def _is_same(now: FileState, start: FileState | None) -> bool:
    """The starting files are written anew for each attempt, so their times say nothing."""
    return start is not None and (now.mode, now.blobs, now.target) == (start.mode, start.blobs, start.target)


def _states(sandbox: InspectableSandbox, see: Callable[[str, bytes], None]) -> dict[str, FileState]:
    first_names: dict[int, str] = {}

    def state(entry: FileEntry) -> FileState:
        target, blobs = entry.target, []
        if entry.kind == "file" and (first := first_names.setdefault(entry.inode, entry.path)) != entry.path:
            target = first
        elif entry.kind == "file":
            with sandbox.open(entry.path) as file:
                for content in iter(partial(file.read, BLOB_BYTES), b""):
                    blobs.append(hashlib.sha256(content).hexdigest())
                    see(blobs[-1], content)
        return FileState(mode=entry.mode, modified=entry.modified, blobs=blobs, target=encoded(target))

    entries = sorted(sandbox.entries(), key=lambda entry: os.fsencode(entry.path))
    return {encoded(entry.path): state(entry) for entry in entries}


def encoded(path: str) -> str:
    """A name on disk may be any bytes."""
    return quote(os.fsencode(path))
