"""These steps of a search evaluate revisions, and read and write the archive."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.evolve.revision import Measure, Revision, RevisionDraft, RevisionProblem
from machine_core.jobs.report import Report
from machine_core.jobs.shared_steps import asked_route
from machine_core.jobs.spec import Failure, JobFailed, JobInfo, Stages, result_of
from machine_core.jobs.step import StepContext, staged_step, step
from machine_core.jobs.suite import SuiteSpec, Trials
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.errors import NotFound
from machine_core.records.faults import PauseJob, StopReason
from machine_core.records.messages import Message
from machine_core.records.money import Amount
from machine_core.records.run import Run

_LONGEST_ANSWER = 12_000


class SearchOptions(Record):
    trials: Trials = 3
    rollback_on_regression: bool = Field(False, description="Do not build on a revision that scored below its parent.")


class SearchSetup(SearchOptions):
    """These stay the same for a whole search."""

    machine: Manifest = Field(description="Where it starts. Its rubric grades every revision.")
    cases: CaseSet
    smoke_case: CaseSet
    held_out: CaseSet

    def suite(self, machine: Manifest) -> SuiteSpec:
        return SuiteSpec(machine=machine, cases=self.cases, trials=self.trials, rubric=self.machine)


class Proposal(Record):
    draft: RevisionDraft | None = None
    failure: str | None = Field(None, max_length=2000)


class ProposalRequest(Record):
    """An outside proposer reads this from the arguments of `outside_proposal`."""

    bench: SearchSetup
    parent: int
    assignment: str
    most_cost: Amount


class SearchContext(StepContext, Protocol):
    """Where `held_out` is given, the archive leaves out every revision that was tried on any of those cases."""

    def revision(self, project: str, machine: str, number: int) -> Revision: ...
    def revision_with_files(
        self, job: JobInfo, held_out: str, number: int
    ) -> tuple[Revision, dict[str, str]] | None: ...
    def add_revision(self, job: JobInfo, revision: Revision, files: Mapping[str, str]) -> Revision: ...
    def amend_revision(self, job: JobInfo, number: int, **changes: Any) -> Revision: ...
    def browse(self, job: JobInfo, held_out: str, action: str, path: str, text: str) -> str: ...
    def proposal(self, job: str) -> Proposal | None: ...
    def save_run(self, run: Run) -> None: ...


class Built(Record):
    revision: Revision
    machine: Manifest | None = Field(description="Null if it is invalid.")


class BuildResult(Record):
    built: Built | None = None
    refusal: tuple[str, str] | None = Field(None, description="Its kind and text, where there is nothing to archive.")


@staged_step()
def evaluate_revision(
    *, bench: SearchSetup, revision: int, machine: Manifest, is_baseline: bool = False
) -> Stages[Revision]:
    suite = "suite" if is_baseline or (yield from _survives_one_case(bench, machine)) else "smoke"
    if suite == "suite":
        result = (yield {suite: bench.suite(machine)})[suite]
        if is_baseline and not (isinstance(result, Report) and result.is_complete):
            raise JobFailed(f"Some trials ended without a score. {_cause(result)}")  # A resume then retries those.
    scored: Revision = yield from result_of("score", score_revision(revision=revision, suite=suite))
    return scored


def _survives_one_case(bench: SearchSetup, machine: Manifest) -> Stages[bool]:
    report: Report = yield from result_of("smoke", SuiteSpec(machine=machine, cases=bench.smoke_case, grade=False))
    return report.stop_reasons.keys().isdisjoint({"loop_failed", "deadline"})


def _cause(result: Report | Failure) -> str:
    return result.reason if isinstance(result, Failure) else next(iter(result.error_causes), "")


@step()
def score_revision(context: SearchContext, *, revision: int, suite: str) -> Revision:
    """Write what a sibling suite found into the archive."""
    job, ran = context.job, context.sibling(suite)
    amend = partial(context.amend_revision, job, revision, suite=ran.id)
    replies = (reply for one in ran.runs if (run := context.whole_run(one.id)) for reply in run.replies)
    if suite == "smoke":
        cause = next(filter(None, (reply.loop_fault for reply in replies)), "It ran out of time.")
        return amend(
            problem=RevisionProblem(kind="smoke", text=f"It failed on one case, and was run on no other. {cause}")
        )
    if isinstance(report := ran.result, Failure) or not report.is_complete:
        text = f"Some of its trials ended without a score. {_cause(report)}"
        return amend(problem=RevisionProblem(kind="unscored", text=text))
    measure = Measure(
        score=report.mean or 0,
        stderr=report.stderr,
        runs=report.graded,
        tokens=report.usage.total / report.graded,
        cost=round(report.agent_cost / report.graded),
        turns=sum(reply.request is not None for reply in replies) / report.graded,
        timeouts=report.stop_reasons.get("deadline", 0),
        crashes=report.stop_reasons.get("loop_failed", 0),
    )
    own, effect = context.revision(job.project, job.machine, revision), None
    parent = context.revision(job.project, job.machine, own.parent) if own.parent else None
    if parent and parent.measure and parent.conditions == own.conditions:
        effect = measure.score - parent.measure.score
    return amend(problem=None, measure=measure, effect=effect, scores={case.id: case.scores for case in report.cases})


class Seen(Record):
    text: str
    is_error: bool = False


@step()
def browse_archive(
    context: SearchContext, *, bench: SearchSetup, action: str, path: str, text: str = "", offset: int = 0
) -> Seen:
    """The action is to `list`, `read` or `grep` the archive's files."""
    try:
        found = context.browse(context.job, bench.held_out.hash, action, path.removeprefix(".").strip("/"), text)
    except NotFound as error:
        return Seen(text=str(error), is_error=True)
    end = len(found) if action == "grep" else offset + _LONGEST_ANSWER
    return Seen(text=found[offset:end] + (f"\n[Cut. Go on at offset {end}.]" if end < len(found) else ""))


class Proposed(Record):
    """This is kept small, since every replay of the search reads it."""

    built: Built | None
    run: str = Field(description="The proposer's trace.")


@step(wording=["trace"])
def submit_revision(
    context: SearchContext,
    *,
    bench: SearchSetup,
    chosen: Built | None,
    drafts: list[int],
    model: str | None,
    trace: list[Message],
    stop_reason: StopReason,
) -> Proposed:
    """Store a proposer's trace as a run, and mark the revision that it chose."""
    job, route = context.job, asked_route(context.job.routing, bench.machine, model)
    run = Run(id=job.id, machine="evolve-proposer", harness=route.harness, model=route.name, input=trace[1].text)
    run.trajectory, run.stop_reason = trace, stop_reason
    context.save_run(run)
    for number in drafts:
        is_chosen = chosen is not None and number == chosen.revision.number
        revision = context.amend_revision(job, number, submitted=is_chosen, proposer_run=run.id)
        if chosen and is_chosen:
            chosen = Built(revision=revision, machine=chosen.machine)
    return Proposed(built=chosen, run=run.id)


@step(wording=["assignment"])
def outside_proposal(
    context: SearchContext, *, bench: SearchSetup, parent: int, assignment: str, most_cost: Amount
) -> Proposal:
    """Pause the search until a member's computer has run the outside proposer, and handed in what it made."""
    job = context.job
    if proposal := context.proposal(job.id):
        return proposal
    how = f"Give the same proposer to: machine evolve {job.machine} --resume {job.root}"
    raise PauseJob(f"It waits for its outside proposer. {how}", "awaiting_proposals")
