"""One input that a machine is tried on."""

from typing import Any

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.limits import MAX_CASE_ID_LENGTH


class Command(Record):
    command: str
    args: list[str] = Field(default_factory=list)


class Case(Record):
    id: str = Field(min_length=1, max_length=MAX_CASE_ID_LENGTH)
    input: str
    expected: Any = None
    files: dict[str, str] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)

    # For graders and case checks only: none of these reaches the agent.
    test: Command | None = None
    solution: dict[str, str] = Field(default_factory=dict)
    hidden: dict[str, str] = Field(default_factory=dict)
    hidden_test: Command | None = None
