"""A sandbox's entries are stored like this, under relative paths that came from someone else."""

import stat
from collections.abc import Collection

from pydantic import Field

from machine_core.records.base import Record

_LONGEST_NAME = 255
_LONGEST_PATH = 1024

REMOVED = stat.S_IFCHR  # the mode that marks a path of an environment as gone. No command can make a device.


def path_problem(path: str) -> str | None:
    """Say why this is not a plain path inside a folder, if it is not."""
    parts = path.split("/")
    if path.startswith(("/", "\\")) or path[1:3] in (":/", ":\\"):
        return f"{path!r} is absolute"
    if ".." in path.replace("\\", "/").split("/"):
        return f"{path!r} leaves its folder"
    if "" in parts or "." in parts or not path.isprintable():
        return f"{path!r} is not a plain relative path"
    if len(path.encode()) > _LONGEST_PATH or any(len(part.encode()) > _LONGEST_NAME for part in parts):
        return f"{path[:60]!r}… is too long"
    return None


def tree_problem(paths: Collection[str]) -> str | None:
    """Say why these files cannot all be written under one folder, if they cannot."""
    if problem := next(filter(None, map(path_problem, paths)), None):
        return problem
    folders = {folder for path in paths for folder in folders_above(path)}
    return next((f"{path!r} is both a file and a folder" for path in paths if path in folders), None)


def folders_above(path: str) -> list[str]:
    return [path[:end] for end, character in enumerate(path) if character == "/"]


class FileState(Record):
    """This is all that it takes to make one entry again."""

    mode: int = Field(description="As `stat` gives it, with the type.")
    modified: int = Field(0, description="Nanoseconds since the epoch.")
    blobs: list[str] = Field(default_factory=list, description="A file's content, in pieces, by their hashes.")
    target: str = Field("", description="Of a symbolic link, or of a hard link if it is a file. Percent-encoded.")
