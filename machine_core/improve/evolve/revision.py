"""These records hold what the archive keeps of each loop that was tried. The frontier picks the best of them."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.money import Amount

# `unscored`: trials errored, which says nothing of the loop. Every other kind makes it invalid.
ProblemKind = Literal["frozen", "invalid", "leak", "network", "git_history", "duplicate", "smoke", "unscored"]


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
