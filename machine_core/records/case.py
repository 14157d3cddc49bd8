"""A case is one input that a machine is tried on. A set of them travels once, and is then named by its hash."""

from operator import not_
from typing import Any

from pydantic import Field, field_serializer

from machine_core.records.base import Digest, Record
from machine_core.records.environment import Environment, HarborTask
from machine_core.records.inspect_sample import InspectSample
from machine_core.records.limits import MAX_CASE_ID_LENGTH, MAX_CASES
from machine_core.records.messages import Message
from machine_core.records.swe_bench import SweBenchInstance


class Command(Record):
    command: str
    args: list[str] = Field(default_factory=list)
    junit: str | None = Field(None, exclude_if=not_, description="The JUnit XML that it writes, as a path or a glob.")


class ChosenTests(Record):
    """These tests must pass, and no others count."""

    fail_to_pass: list[str] = Field(min_length=1)
    pass_to_pass: list[str] = Field(default_factory=list)


class FixCommit(Record):
    """This is the commit that solved a case, as two patches on the case's environment."""

    hash: str
    patch: str
    test_patch: str = ""
    chosen: ChosenTests | None = Field(None, description="Without it, the test command must pass as a whole.")


class CaseTool(Record):
    """A case offers this tool to the model. Nothing carries it out, so a call of it is the run's answer."""

    name: str
    description: str = ""
    input_schema: dict[str, Any]
    strict: bool = Field(False, exclude_if=not_)


class Case(Record):
    id: str = Field(min_length=1, max_length=MAX_CASE_ID_LENGTH)
    input: str = Field(description="The text to answer first.")
    input_messages: list[Message] = Field(
        default_factory=list, exclude_if=not_, description="Where there is more: the chat that ends in that text."
    )
    follow_ups: list[str] = Field(default_factory=list, exclude_if=not_, description="Each is asked after a reply.")
    expected: Any = None
    files: dict[str, str] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    environment: Environment | None = Field(None, exclude_if=not_)
    tools: list[CaseTool] = Field(default_factory=list, exclude_if=not_)

    # For graders and case checks only: none of these reaches the agent.
    test: Command | None = None
    solution: dict[str, str] = Field(default_factory=dict)
    hidden: dict[str, str] = Field(default_factory=dict)
    hidden_test: Command | None = None
    fix_commit: FixCommit | None = Field(None, exclude_if=not_)
    harbor: HarborTask | None = Field(None, exclude_if=not_)
    swe_bench: SweBenchInstance | None = Field(None, exclude_if=not_)
    inspect: InspectSample | None = Field(None, exclude_if=not_)
    label_set: list[str] = Field(default_factory=list, exclude_if=not_, description="Its file's, for a bare `label()`.")

    @property
    def has_hidden_tests(self) -> bool:
        return self._tests_files or self.tests_reply

    @property
    def tests_reply(self) -> bool:
        """Say whether it is in HumanEval's form, whose tests are for the code in a reply. No agent sees metadata."""
        has_form = all(isinstance(self.metadata.get(name), str) for name in ("entry_point", "test"))
        return has_form and not (self.files or self._tests_files)

    @property
    def _tests_files(self) -> bool:
        return bool(self.hidden or self.hidden_test or self.fix_commit or self.harbor or self.swe_bench)

    @property
    def is_task(self) -> bool:
        """Say whether it comes from a benchmark that has its own way to grade it."""
        return bool(self.harbor or self.swe_bench)

    @property
    def is_code(self) -> bool:
        return bool(self.files or self.environment)

    def within(self, environment: Environment | None) -> "Case":
        """Give the case its machine's environment, unless it names its own."""
        return self if self.environment or not environment else self.model_copy(update={"environment": environment})

    @field_serializer("input_messages")
    def _with_roles_and_types(self, messages: list[Message]) -> list[dict[str, Any]]:
        """Cases are stored without their defaults, which these would count as."""
        return [message.model_dump() for message in messages]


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
