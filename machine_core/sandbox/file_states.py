"""A sandbox's changes byte for byte, with links and modes, so that another worker can go on from them."""

import hashlib
import os
from collections.abc import Callable, Collection
from functools import partial
from urllib.parse import quote

from machine_core.records.files import FileState
from machine_core.records.limits import MIB
from machine_core.records.run import Run
from machine_core.sandbox.protocol import FileEntry, InspectableSandbox

BLOB_BYTES = 1 * MIB  # so that a small edit of a large file stores little


class FileTracker:
    """Made on a sandbox that holds the run's starting files, which it brings to where the run stands."""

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
        """Bring the run's `sandbox_changes` up to date. Gives the blobs that they did not name before."""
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
