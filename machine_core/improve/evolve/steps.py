"""The steps of a search that use the store or a sandbox, and so are jobs of their own."""

from typing import ClassVar, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.evolve.revision import Revision
from machine_core.improve.evolve.sources import RevisionDraft
from machine_core.improve.gate.compare import Trials
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobFailed, JobSpec, Queue, StagedSpec, Stages, result_of
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.records.messages import Message
from machine_core.records.money import Amount


class SearchOptions(Record):
    trials: Trials = 3
    rollback_on_regression: bool = Field(False, description="Do not build on a revision that scored below its parent.")


class SearchSetup(SearchOptions):
    """What stays the same for a whole search."""

    machine: Manifest = Field(description="Where it starts. Its rubric grades every revision.")
    cases: CaseSet
    smoke_case: CaseSet
    held_out: CaseSet

    def suite(self, machine: Manifest) -> SuiteSpec:
        return SuiteSpec(machine=machine, cases=self.cases, trials=self.trials, rubric=self.machine)


class SearchStep(JobSpec):
    bench: SearchSetup

    @property
    def manifests(self) -> list[Manifest]:
        return [self.bench.machine]


class Built(Record):
    revision: Revision
    machine: Manifest | None = Field(description="Null if it is invalid.")


class BuildResult(Record):
    built: Built | None = None
    refusal: tuple[str, str] | None = Field(None, description="Its kind and text, where there is nothing to archive.")


class BuildSpec(SearchStep):
    """Validates a draft, and archives it whether or not it passes."""

    Result = BuildResult
    own_queue: ClassVar[Queue] = "sandbox"
    kind: Literal["build_revision"] = "build_revision"

    iteration: int
    draft: RevisionDraft | None = Field(description="Null for the baseline.")
    submitted: bool = False


class ScoreSpec(SearchStep):
    """Writes what a sibling suite found into the archive."""

    Result = Revision
    kind: Literal["score_revision"] = "score_revision"

    revision: int
    suite: Literal["smoke", "suite"]


class EvaluateSpec(SearchStep, StagedSpec):
    Result = Revision
    kind: Literal["evaluate_revision"] = "evaluate_revision"

    revision: int
    machine: Manifest
    is_baseline: bool = False

    def stages(self) -> Stages[Revision]:
        suite = "suite" if self.is_baseline or (yield from self._survives_one_case()) else "smoke"
        if suite == "suite":
            report = (yield {suite: self.bench.suite(self.machine)})[suite]
            if self.is_baseline and not (isinstance(report, Report) and report.is_complete):
                # Failing here lets a resume retry those trials.
                cause = next(iter(report.error_causes), "") if isinstance(report, Report) else report.reason
                raise JobFailed(f"Some trials ended without a score. {cause}")
        revision: Revision = yield from result_of(
            "score", ScoreSpec(bench=self.bench, revision=self.revision, suite=suite)
        )
        return revision

    def _survives_one_case(self) -> Stages[bool]:
        smoke = SuiteSpec(machine=self.machine, cases=self.bench.smoke_case, grade=False)
        report: Report = yield from result_of("smoke", smoke)
        return report.stop_reasons.keys().isdisjoint({"loop_failed", "deadline"})


class Seen(Record):
    text: str
    is_error: bool = False


class BrowseSpec(SearchStep):
    """Lists, reads or searches the archive's files."""

    Result = Seen
    kind: Literal["browse_archive"] = "browse_archive"

    action: Literal["list", "read", "grep"]
    path: str
    text: str = ""
    offset: int = 0


class Proposed(Record):
    """Small, since every replay of the search reads it."""

    built: Built | None
    run: str = Field(description="The proposer's trace.")


class SubmitSpec(SearchStep):
    """Stores a proposer's trace as a run, and marks the revision that it chose."""

    Result = Proposed
    wording: ClassVar[set[str]] = {"trace"}
    kind: Literal["submit_revision"] = "submit_revision"

    chosen: Built | None
    drafts: list[int]
    model: str | None
    trace: list[Message]
    stop_reason: Literal["finished", "step_limit"]


class Proposal(Record):
    draft: RevisionDraft | None = None
    failure: str | None = Field(None, max_length=2000)


class OutsideProposalSpec(SearchStep):
    """Pauses the search until a member's computer has run the outside proposer, and handed in what it made."""

    Result = Proposal
    wording: ClassVar[set[str]] = {"assignment"}
    kind: Literal["outside_proposal"] = "outside_proposal"

    parent: int
    assignment: str
    most_cost: Amount
