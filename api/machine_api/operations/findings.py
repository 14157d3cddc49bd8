"""A finding is one line of what `doctor` says."""

from typing import Literal

from pydantic import Field

from machine_core.records.base import Record

Level = Literal["ok", "note", "problem"]


class Finding(Record):
    topic: str
    level: Level
    text: str
    check: str | None = Field(None, description="Which of the checks of `--call` it is.")
