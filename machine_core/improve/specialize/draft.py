"""A brief says what a child is asked to be, and a draft is the child as the author wrote it."""

import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import MACHINE_FILE
from machine_core.models.options import Name
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.text import excerpt, printable, unfenced

SLUG = re.compile(r"[a-z][a-z0-9-]{1,30}")

Slug = Annotated[str, Field(pattern=f"^{SLUG.pattern}$")]

CODE_FILES = ("rubric.py", MACHINE_FILE)
FILES = (INSTRUCTIONS_FILE, *CODE_FILES)

_FEWEST_TOPICS, _MOST_TOPICS = 8, 12
_LONGEST_FILE = 20_000  # a person has to read it
_BULLET = re.compile(r"^(?:[-*]|\d+[.)])\s+")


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


class ChildDraft(Record):
    slug: str
    topics: list[str]
    files: dict[str, str]

    @classmethod
    def read(cls, reply: str) -> Self:
        """Read whatever parts the reply has. Of a part that is given twice, the last counts."""
        reply = reply.replace("\r\n", "\n")
        lines = (_BULLET.sub("", line.strip()) for line in _between(reply, "<topics>", "</topics>").splitlines())
        files = {name: unfenced(_between(reply, f'<file name="{name}">', "</file>")) for name in FILES}
        return cls(
            slug=_between(reply, "<slug>", "</slug>"),
            topics=list(dict.fromkeys(excerpt(line, 200) for line in lines if line)),
            files={name: f"{text}\n" for name, text in files.items() if text},
        )

    @property
    def can_be_tried(self) -> bool:
        return bool(SLUG.fullmatch(self.slug)) and len(self.files) == len(FILES)

    def problems(self, brief: Brief) -> Iterator[str]:
        if not SLUG.fullmatch(self.slug):
            yield f"The reply needs <slug>...</slug>, matching {SLUG.pattern}."
        elif brief.slug not in (None, self.slug):
            yield f"The slug must be {brief.slug}."
        elif self.slug in brief.taken:
            yield f"The slug {self.slug} is taken."
        if not _FEWEST_TOPICS <= (count := len(self.topics)) <= _MOST_TOPICS:
            yield f"The reply needs <topics>...</topics> with {_FEWEST_TOPICS} to {_MOST_TOPICS} lines, not {count}."
        for name in FILES:
            if (text := self.files.get(name)) is None:
                yield f'The reply needs <file name="{name}">...</file>.'
            elif len(text) > _LONGEST_FILE:
                yield f"{name} is longer than {_LONGEST_FILE:,} characters."
            elif printable(text) != text:
                yield f"{name} holds a control character, which could hide text from a reader."


def _between(text: str, opening: str, closing: str) -> str:
    _, opened, rest = text.rpartition(opening)
    inside, closed, _ = rest.partition(closing)
    return inside.strip() if opened and closed else ""
