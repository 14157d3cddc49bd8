"""A sandbox's entries, as they are stored."""

import stat

from pydantic import Field

from machine_core.records.base import Record

REMOVED = stat.S_IFCHR  # the mode that marks a path of an environment as gone. No command can make a device.


class FileState(Record):
    """All that it takes to make one entry again."""

    mode: int = Field(description="As `stat` gives it, with the type.")
    modified: int = Field(0, description="Nanoseconds since the epoch.")
    blobs: list[str] = Field(default_factory=list, description="A file's content, in pieces, by their hashes.")
    target: str = Field("", description="Of a symbolic link, or of a hard link if it is a file. Percent-encoded.")
