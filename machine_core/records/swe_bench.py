"""A SWE-bench instance says how a patch is tested, and which tests it must make pass."""

from pydantic import Field

from machine_core.records.base import Record


class SweBenchInstance(Record):
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: list[str] = Field(min_length=1)
    pass_to_pass: list[str] = Field(default_factory=list)
    eval_script: str = Field("", repr=False)
    log_parser: str = ""
    eval_type: str = ""
    assets: list[str] = Field(default_factory=list, description="The binary files that its tests need downloaded.")

    # Some parsers read a log differently by these.
    instance_id: str = ""
    repo: str = ""
    version: str = ""
