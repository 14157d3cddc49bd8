"""What a child is asked to be."""

import re
from typing import Annotated

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.models.routing import Name
from machine_core.records.base import Record
from machine_core.records.case import Case

SLUG = re.compile(r"[a-z][a-z0-9-]{1,30}")

Slug = Annotated[str, Field(pattern=f"^{SLUG.pattern}$")]


class Brief(Record):
    parent: Manifest
    focus: str = Field(min_length=1, max_length=4000)
    examples: list[Case] = Field(
        min_length=1, max_length=3, description="Training cases of the parent. New cases take the first one's shape."
    )
    slug: Slug | None = Field(None, description="By default the author chooses.")
    taken: list[str] = Field(default_factory=list, description="Slugs that the author may not choose.")
    model: Name | None = Field(None, description="The child's. By default it follows its parent.")
    reused_have_hidden_tests: bool | None = Field(None, description="Null unless the child keeps the cases it has.")

    @property
    def has_hidden_tests(self) -> bool:
        """Tell whether the child's cases will have hidden tests."""
        return self.examples[0].is_code if self.reused_have_hidden_tests is None else self.reused_have_hidden_tests

    def child_name(self, slug: str) -> str:
        return f"{self.parent.name}/{slug}"


def hidden_test_criteria(machine: Manifest) -> list[str]:
    return [name for name, criterion in machine.criteria.items() if criterion.grader.kind == "hidden_tests"]
