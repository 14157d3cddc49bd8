"""A SWE-bench instance says which tests a patch must make pass."""

from pydantic import Field

from machine_core.records.base import Record


class SweBenchInstance(Record):
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: list[str] = Field(min_length=1)
    pass_to_pass: list[str] = Field(default_factory=list)
