"""The proposer's tools, as it is told of them. A docstring here is a tool's description."""

import inspect
from functools import cache
from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field

from machine_core.improve.evolve.revision import Gain, Hunk, Hypothesis, Text
from machine_core.models.prompt import ToolSchema
from machine_core.records.base import Record

RevisionName = Annotated[str, Field(pattern=r"^r[1-9][0-9]{0,8}$", description="As in r7.")]
ArchivePath = Annotated[Text, Field(max_length=500)]


class ProposerTool(Record):
    model_config = ConfigDict(extra="forbid")
    name: ClassVar[str]

    @classmethod
    @cache
    def tool(cls) -> ToolSchema:
        schema = cls.model_json_schema()
        del schema["title"], schema["description"]
        return ToolSchema(name=cls.name, description=inspect.cleandoc(cls.__doc__ or ""), input_schema=schema)


class ListArchive(ProposerTool):
    """List one folder of the archive."""

    name = "list_archive"
    path: ArchivePath = ""
    offset: int = Field(0, ge=0, description="In characters, to go on where an answer was cut.")


class ReadArchive(ProposerTool):
    """Read a file of the archive."""

    name = "read_archive"
    path: ArchivePath
    offset: int = Field(0, ge=0, description="In characters, to go on where an answer was cut.")


class GrepArchive(ProposerTool):
    """Find the lines under a path that hold a text, in any letter case. It is not a regular expression."""

    name = "grep_archive"
    text: Text = Field(min_length=1, max_length=500)
    path: ArchivePath = ""


class Prediction(ProposerTool):
    hypothesis: Hypothesis = Field(description="One mechanism, the failures that it mends, and what would refute it.")
    predicted_gain: Gain = Field(description="The change of mean score that you expect.")


class BuildRevision(Prediction):
    """Register your first revision, as whole files. If instructions.md is left out, it stays as the parent has it."""

    name = "build_revision"
    files: dict[Text, Text] = Field(description="Path to text.")


class EditRevision(Prediction):
    """Register a revision as edits to any other in the archive. Hunks may not overlap."""

    name = "edit_revision"
    base: RevisionName
    edits: list[Hunk] = Field(default_factory=list, max_length=100)


class EvaluateRevision(ProposerTool):
    """Run one of your revisions on the training cases, and see the leaderboard."""

    name = "evaluate_revision"
    revision: RevisionName


class SubmitRevision(ProposerTool):
    """Hand in one of your revisions, which ends your work."""

    name = "submit_revision"
    revision: RevisionName


READING: tuple[type[ProposerTool], ...] = (ListArchive, ReadArchive, GrepArchive)
BUILDING: tuple[type[ProposerTool], ...] = (BuildRevision, EditRevision)
_DECIDING: tuple[type[ProposerTool], ...] = (EvaluateRevision, SubmitRevision)
TOOLS = {use.name: use for use in READING + BUILDING + _DECIDING}
