"""A revision holds the files that a search may change, and how they did. The frontier picks the best revisions."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import LOOP_FILE, Snapshot, is_loop_file, loop_of, revised
from machine_core.records.base import Record
from machine_core.records.money import Amount
from machine_core.records.text import excerpt, well_formed

Text = Annotated[str, AfterValidator(well_formed)]
Hypothesis = Annotated[Text, Field(min_length=1, max_length=2000)]
Gain = Annotated[float, Field(ge=-1, le=1)]

_DEFAULT_LOOP = Path(__file__).parents[2] / "agents" / "own_loop" / "default.py"

# `unscored`: trials errored, which says nothing of the loop. Every other kind makes it invalid.
ProblemKind = Literal["frozen", "invalid", "leak", "network", "git_history", "duplicate", "smoke", "unscored"]


class ToolRefusal(Exception):
    """The proposer is told of this, and its trace keeps it with its kind."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(f"Refused ({kind}): {text}")
        self.kind, self.text = kind, text


class Hunk(Record):
    path: Text
    search: Text = Field(description="Must occur exactly once in the file. Empty makes a new file.")
    replace: Text


class RevisionDraft(Record):
    """A draft holds either whole files, or edits to the parent's."""

    parent: int = Field(ge=1, lt=2**31)
    hypothesis: Hypothesis
    predicted: Gain
    files: dict[Text, Text] | None = None
    edits: list[Hunk] = Field(default_factory=list)

    def applied_to(self, parent: Mapping[str, str]) -> dict[str, str]:
        if self.files is not None:
            return {path: text for path, text in parent.items() if path == INSTRUCTIONS_FILE} | self.files
        by_path: dict[str, list[Hunk]] = {}
        for hunk in self.edits:
            by_path.setdefault(hunk.path, []).append(hunk)
        return {**parent, **{path: _edited(parent.get(path, ""), hunks) for path, hunks in by_path.items()}}


def _edited(text: str, hunks: Sequence[Hunk]) -> str:
    """Every hunk is matched against the text as it was, so their order does not matter."""
    spans = []
    for hunk in hunks:
        start = text.find(hunk.search)
        if start < 0 or text.find(hunk.search, start + 1) >= 0:
            how_often = "nowhere" if start < 0 else "more than once"
            raise ToolRefusal("hunk", f"{excerpt(hunk.search)!r} occurs {how_often} in {excerpt(hunk.path)}.")
        spans.append((start, start + len(hunk.search), hunk.replace))
    spans.sort()
    if any(later[0] < earlier[1] or later[0] == earlier[0] for earlier, later in pairwise(spans)):
        raise ToolRefusal("hunk", f"Two hunks overlap in {excerpt(hunks[0].path)}. Join them into one.")
    for start, end, replacement in reversed(spans):
        text = text[:start] + replacement + text[end:]
    return text


def may_change(path: str) -> bool:
    return path == INSTRUCTIONS_FILE or is_loop_file(path)


def sources_of(snapshot: Snapshot) -> dict[str, str]:
    """Where the machine has no loop of its own, the built-in one is given as a loop.py."""
    sources = loop_of(snapshot, snapshot.machine) or {LOOP_FILE: _DEFAULT_LOOP.read_text()}
    if (instructions := snapshot.files.get(f"{snapshot.machine}/{INSTRUCTIONS_FILE}")) is not None:
        sources[INSTRUCTIONS_FILE] = instructions.decode(errors="replace")
    return sources


def with_sources(base: Snapshot, sources: Mapping[str, str]) -> Snapshot:
    """A loop that is built in or inherited stays so until it changes."""
    before = sources_of(base)
    changed = {path for path in {*before, *sources} if before.get(path) != sources.get(path)}
    if any(map(is_loop_file, changed)):
        changed |= set(filter(is_loop_file, sources))
    return revised(base, {path: sources.get(path) for path in changed})


def frozen_hash(snapshot: Snapshot) -> str:
    """Hash all that a search may not change."""
    own = (path.removeprefix(f"{snapshot.machine}/") for path in snapshot.files)
    return revised(snapshot, dict.fromkeys(filter(may_change, own))).hash


class RevisionProblem(Record):
    kind: ProblemKind
    text: str


class Measure(Record):
    """It is taken on the training cases. Tokens, cost and turns are the agent's own, for one run on average."""

    score: float
    stderr: float | None
    runs: int
    tokens: float
    cost: Amount
    turns: float
    timeouts: int
    crashes: int

    @property
    def expense(self) -> tuple[int, float]:
        """Tokens decide where the model is free."""
        return self.cost, self.tokens


class Revision(Record):
    number: int = Field(description="Counts up for each machine, across searches.")
    project: str
    machine: str
    job: str = Field(description="The search.")
    iteration: int = Field(description="0 for a search's baseline.")
    parent: int | None
    hypothesis: str
    predicted: float | None = Field(description="The change of score that its proposer expected.")
    effect: float | None = Field(None, description="Its score less its parent's, if both had the same conditions.")
    conditions: str = Field(description="A hash of the cases, models and frozen files. Only equal ones compare.")
    case_set: str
    snapshot: str | None = Field(description="Null if it was refused before it had one.")
    problem: RevisionProblem | None = None
    measure: Measure | None = None
    suite: str | None = Field(None, description="The job that holds its runs.")
    submitted: bool = Field(description="False for a draft, which its proposer passed over.")
    proposer_run: str | None = None
    on_frontier: bool = False
    created_at: float

    @property
    def name(self) -> str:
        return f"r{self.number}"

    @property
    def is_invalid(self) -> bool:
        return self.problem is not None and self.problem.kind != "unscored"

    @property
    def is_regression(self) -> bool:
        return (self.effect or 0) < 0

    @property
    def standing(self) -> str:
        if self.problem:
            return f"invalid: {self.problem.kind}" if self.is_invalid else "unscored"
        if not self.measure:
            return "not evaluated"
        marks = {
            "baseline": self.iteration == 0,
            "draft": not self.submitted,
            "frontier": self.on_frontier,
            "regression": self.is_regression,
        }
        return ", ".join(mark for mark, applies in marks.items() if applies) or "dominated"


class RevisionDetail(Record):
    revision: Revision
    files: dict[str, str]
    diff: str = Field(description="From its parent's files.")
    scores: dict[str, list[float]] = Field(description="Each trial's, by case.")


def frontier(revisions: Iterable[Revision]) -> list[Revision]:
    """List the submitted ones that none beats on both score and cost. The dearest has the best score, and leads."""
    measured = [(one.measure, one) for one in revisions if one.measure and one.submitted]
    measured.sort(key=lambda pair: (pair[0].expense, -pair[0].score, pair[1].number))
    found, to_beat = [], -1.0
    for measure, revision in measured:
        if measure.score > to_beat:
            found.append(revision)
            to_beat = measure.score
    return found[::-1]


def with_frontier(revisions: list[Revision]) -> list[Revision]:
    groups: dict[str, list[Revision]] = {}
    for revision in revisions:
        groups.setdefault(revision.conditions, []).append(revision)
    marked = {revision.number for group in groups.values() for revision in frontier(group)}
    return [revision.model_copy(update={"on_frontier": revision.number in marked}) for revision in revisions]
