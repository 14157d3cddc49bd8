"""Cases travel apart from jobs, once, and are then named by their hash."""

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.ids import Digest
from machine_core.records.limits import MAX_CASES


class CaseSet(Record):
    hash: Digest
    size: int = Field(ge=1, le=MAX_CASES)
    held_out: bool = False
    early_stop: bool = Field(False, description="A comparison on these may stop before it has run them all.")
