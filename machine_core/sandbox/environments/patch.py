"""A run's changes to an environment's working folder are kept as text for graders, and as a patch for `git apply`."""

import hashlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from machine_core.records.files import folders_above
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.run import Run
from machine_core.records.text import excerpt, well_formed
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.changes import is_cache
from machine_core.sandbox.protocol import Changes, EnvironmentSandbox, FileEntry

MOST_PATCHED_BYTES = 2 * MAX_CASE_BYTES

_PLAIN, _EXECUTABLE, _LINK = 0o100644, 0o100755, 0o120000


class _Version(NamedTuple):
    mode: int  # as git has it
    content: bytes

    @property
    def text(self) -> str:
        if self.mode == _LINK:
            return f"[a link to {os.fsdecode(self.content)!r:.200}]\n"
        text = self.content.decode(errors="replace")
        is_text = "\0" not in text and text.encode() == self.content
        digest = hashlib.sha256(self.content).hexdigest()
        return text if is_text else f"[a binary file of {len(self.content):,} bytes, SHA-256 {digest}]\n"


@contextmanager
def recorded(run: Run, opening: AbstractContextManager[EnvironmentSandbox]) -> Iterator[EnvironmentSandbox]:
    """What the sandbox holds at the end goes on the run."""
    with opening as sandbox:
        try:
            yield sandbox
        finally:
            record_changes(run, sandbox)


def is_patched(path: str) -> bool:
    return not any(is_cache(part) or part.lower() in (".git", "git~1") for part in path.split("/"))


def record_changes(run: Run, sandbox: EnvironmentSandbox, ignored: Collection[str] = ()) -> None:
    run.has_all_files = False
    with sandbox.changes() as changes:
        _record(run, changes, set(ignored))


def _record(run: Run, changes: Changes, ignored: set[str]) -> None:
    """The files that were there go first, and then new ones, from the smallest. Those past the limit are only named."""
    prefix = changes.workdir.lstrip("/") + "/" * (changes.workdir != "/")

    def is_wanted(entry: FileEntry) -> bool:
        name = entry.path.removeprefix(prefix)
        is_ignored = name in ignored or any(f"{folder}/" in ignored for folder in folders_above(name))
        return entry.path.startswith(prefix) and is_patched(entry.path) and not is_ignored

    changed = [*changes.entries()]
    new = {entry.path: entry for entry in changed if entry.kind in ("file", "link") and is_wanted(entry)}
    old = {one.path: one for entry in changed for one in changes.replaced_by(entry) if is_wanted(one)}
    before, after, room = dict[str, _Version](), dict[str, _Version](), MOST_PATCHED_BYTES
    run.file_changes, run.replaced_files = {}, {}
    sizes = {path: sum(side[path].size for side in (old, new) if path in side) for path in (*old, *new)}
    for path in sorted(
        {*sizes, *(prefix + name for name in run.files)}, key=lambda path: (path not in old, sizes.get(path, 0), path)
    ):
        name = path.removeprefix(prefix)
        shown = well_formed(name)
        if sizes.get(path, 0) > room:
            run.file_changes[shown] = "[too large to record]\n"
            continue
        was, now = _version(old.get(path), changes.open_original), _version(new.get(path), changes.open)
        if name in run.files:
            content = well_formed(run.files[name]).encode()
            was = _Version(was.mode if was else _EXECUTABLE if content.startswith(b"#!") else _PLAIN, content)
        if was != now:
            room -= sizes.get(path, 0)
            run.file_changes[shown] = now.text if now else None
            if was:
                before[name], run.replaced_files[shown] = was, was.text
            if now:
                after[name] = now
    run.file_changes = dict(sorted(run.file_changes.items()))
    run.patch = _diff(before, after) if before or after else ""


def _version(entry: FileEntry | None, open_file: Callable[[str], BinaryIO]) -> _Version | None:
    if entry is None or entry.kind not in ("file", "link"):
        return None
    if entry.kind == "link":
        return _Version(_LINK, os.fsencode(entry.target))
    with open_file(entry.path) as file:
        return _Version(_EXECUTABLE if entry.mode & stat.S_IXUSR else _PLAIN, file.read())


def _diff(before: Mapping[str, _Version], after: Mapping[str, _Version]) -> str:
    """The diff is made in a repository of our own. The sandbox's could hold settings that make git run a program."""
    with tempfile.TemporaryDirectory() as folder:

        def git(*args: str, input: bytes = b"") -> bytes:
            own = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": folder, "GIT_CONFIG_NOSYSTEM": "1"}
            try:
                return subprocess.run(["git", *args], input=input, env=own, capture_output=True, check=True).stdout
            except FileNotFoundError:
                raise SandboxFault("Changes in an environment are recorded with git. Install it.") from None
            except subprocess.CalledProcessError as error:
                raise SandboxFault(f"git could not make a patch: {excerpt(repr(error.stderr), 200)}") from None

        git("init", "-q", "--bare")
        git("fast-import", "--quiet", input=_commit(b"before", before) + _commit(b"after", after))
        diff = ("diff", "--binary", "--no-renames", "before", "after")
        try:
            return git(*diff).decode()
        except UnicodeDecodeError:  # as binary, text in another encoding fits in JSON
            Path(folder, "info").mkdir(exist_ok=True)
            Path(folder, "info/attributes").write_text("* -diff\n")
            return git(*diff).decode()


def _commit(branch: bytes, files: Mapping[str, _Version]) -> bytes:
    lines = [b"commit refs/heads/%b\ncommitter machine <> 0 +0000\ndata 0\n" % branch]
    for path, (mode, content) in files.items():
        quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
        lines.append(b'M %o inline "%b"\ndata %d\n%b\n' % (mode, quoted, len(content), content))
    return b"".join(lines)
