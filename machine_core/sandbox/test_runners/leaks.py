"""An environment may hold a later copy of the project, in which an agent could read the fix."""

import posixpath

from machine_core.sandbox.protocol import Changes, FileEntry
from machine_core.sandbox.test_runners.patches import Files, original
from machine_core.sandbox.test_runners.project import is_installed, is_source

_NAMED_FOR_ITS_FOLDER = ("__init__.", "__main__.", "index.", "mod.rs")


def leaked_fix(solution: Files, changes: Changes) -> str | None:
    """Give the path of a file that is a copy of one of the solution's, or of a later version of it."""
    fixed = {path: _lines(file.content) for path, file in solution.items() if file and is_source(path)}
    old = {path: _lines(file.content) for path in solution if (file := original(changes, path))}
    moved = set[bytes]().union(*old.values())
    names, project = set(map(posixpath.basename, fixed)), f"{changes.workdir.strip('/')}/"
    for entry in changes.replaced_by(FileEntry(".", "special", 0)):  # which is all that the environment holds
        if entry.kind != "file" or posixpath.basename(entry.path) not in names:
            continue
        if entry.path.startswith(project) and not is_installed(entry.path.removeprefix(project)):
            continue
        for path, lines in fixed.items():
            if f"/{entry.path}".endswith(_ending(path)):
                with changes.open_original(entry.path) as opened:
                    copy = _lines(opened.read())
                if _shows_the_fix(copy, lines, added=lines - moved, removed=old.get(path, set()) - lines):
                    return f"/{entry.path}"
    return None


def _shows_the_fix(copy: set[bytes], fixed: set[bytes], added: set[bytes], removed: set[bytes]) -> bool:
    """Later commits may have changed the copy, so most of the file and half of the fix are enough.

    An earlier release may lack the removed lines too, so their absence alone shows nothing.
    """
    if not added & copy:
        return bool(removed) and copy == fixed
    has_half = 2 * (len(added & copy) + len(removed - copy)) >= len(added) + len(removed)
    return has_half and 2 * len(fixed & copy) > len(fixed)


def _ending(path: str) -> str:
    parts = path.split("/")
    return "/" + "/".join(parts[-2:] if parts[-1].startswith(_NAMED_FOR_ITS_FOLDER) else parts[-1:])


def _lines(content: bytes) -> set[bytes]:
    return {line.strip() for line in content.splitlines()} - {b""}
