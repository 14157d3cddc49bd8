"""Cases travel apart from jobs, once, and are then named by their hash."""

from typing import Any

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.ids import Digest
from machine_core.records.limits import MAX_CASES


class CaseSet(Record):
    hash: Digest
    size: int = Field(ge=1, le=MAX_CASES)
    held_out: bool = False


class CaseLocation(Record):
    """This says where a suite's cases were read, so that grading its runs again can read them as they are by then."""

    file: str | None = Field(None, description="Relative to the workspace, if inside it. Null for the machine's.")
    reading: dict[str, Any] = Field(default_factory=dict, description="The options that it was read with.")
    is_in_memory: bool = Field(False, description="A program gave the cases, so they cannot be read again.")


# By the hash of a stored set: the same cases in the same places, as their author has since corrected them.
CorrectedSets = dict[Digest, CaseSet]
