"""These handlers grade a run, or get a second opinion on it. A stored verdict is not paid for again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.grading.scorecard import Scorecard, fill, fingerprints, keep_unchanged, take_corrections
from machine_core.jobs.grade import AgreementReport, AgreeSpec, GradeSpec, Opinions
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.prompt import Model
from machine_core.models.registry import is_placeholder
from machine_core.records.faults import GraderFault
from machine_core.records.messages import ModelRequest, note_once
from machine_core.records.run import Run, Stopwatch
from machine_core.records.text import excerpt, well_formed
from machine_core.run.conditions import address_of
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.runs import labels, runs
from machine_workers.store.runs.runs import Origin, RunDetail, RunRows
from machine_workers.store.scheduling import results
from machine_workers.store.versions import snapshots

_LONGEST_REASON = 600


def stored_run(attempt: Attempt) -> Run:
    if (run := attempt.stored_run()) is None:
        raise TaskFailed("The run's transcript has been pruned.")
    if run.stop_reason is None:
        raise TaskFailed("The run is unfinished. Resume its job first.")
    return run


def grade_stored(attempt: Attempt, spec: GradeSpec) -> None:
    run = stored_run(attempt)
    if not is_placeholder(run.harness) and any(
        is_placeholder(route.provider) for route in spec.routes(attempt.job.routing)
    ):
        raise TaskFailed("The echo harness cannot judge a real run. Grade again with another --harness.")
    with attempt.host.database.read() as tx:
        origin = runs.origin_of(tx, run.id)
        earlier = runs.scorecards_of(tx, run.id) if spec.reuse else []
    assert origin
    grade(attempt, spec, run, origin, earlier)


def blank_scorecard(attempt: Attempt, manifest: Manifest, run: Run) -> Scorecard:
    machine, route_of = attempt.machine(manifest.snapshot), partial(attempt.judge_route, manifest)
    scorecard = Scorecard.blank(machine, manifest.snapshot)
    scorecard.fingerprints = fingerprints(machine, route_of, run)
    for name in scorecard.fingerprints:
        scorecard.addresses[name] = address_of(route_of(machine.evaluator[name].summary))
    return scorecard


def grade(
    attempt: Attempt, spec: SuiteSpec | GradeSpec, run: Run, origin: Origin, earlier: Sequence[Scorecard] = ()
) -> None:
    manifest, claim, case = spec.graded_by, attempt.claim, attempt.case
    machine = attempt.machine(manifest.snapshot)
    if (corrected := spec.corrected.get(claim.case_set or "")) and claim.case_position is not None:
        origin = replace(origin, case_set=corrected.hash)
        with attempt.host.database.read() as tx:
            (case,) = snapshots.cases_at(tx, corrected.hash, [claim.case_position])
    is_corrected = case is not None and take_corrections(run, case)
    scorecard = blank_scorecard(attempt, manifest, run)
    if claim.scorecard:
        stored = Scorecard.model_validate_json(claim.scorecard)
        scorecard.requests = stored.requests  # paid for, even if by a rubric that has since been replaced
        scorecard = stored if stored.snapshot == scorecard.snapshot and not (corrected or is_corrected) else scorecard
        earlier = [stored, *earlier]
    keep_unchanged(scorecard, earlier)
    clock = Stopwatch(max((request.ended for request in scorecard.requests), default=Stopwatch.continuing(run)()))

    asker = ""

    def rows() -> RunRows:
        with_trajectory = is_corrected or attempt.progress.run is not None
        return RunRows.of(run, origin, scorecard, graded_in=attempt.job.id, with_trajectory=with_trajectory)

    @contextmanager
    def guard(criterion: str, grader: GraderSummary) -> Iterator[None]:
        """A grader's code may end this process, so the run is stored first. For a suspect, so are the verdicts."""
        if grader.is_paid:
            nonlocal asker
            asker = f"{manifest.snapshot} {criterion}"
            yield
            return
        if claim.strikes and scorecard.requests:
            attempt.note(rows())
        if attempt.progress.run:
            attempt.keep()
        with nullcontext() if grader.runs_commands else attempt.timing(criterion, rows):  # Commands have their own.
            yield

    def judge_model(grader: GraderSummary) -> Model:
        if scorecard.requests:  # an earlier verdict was paid for
            attempt.note(rows())
        if attempt.progress.run:
            attempt.keep_with_next_call()
        route = attempt.judge_route(manifest, grader)
        if route.name not in scorecard.judges:
            scorecard.judges.append(route.name)
        return attempt.model(route, clock, partial(note_once, scorecard.requests), asker)

    case = case and case.within(machine.environment)
    grading = Grading(run, machine.intent, case, judge_model, attempt.sandbox, attempt.environments, guard)
    try:
        fill(scorecard, machine, grading)
    finally:
        attempt.note(rows())
    if scorecard.fault:
        raise TaskFailed(scorecard.fault, is_rejection=scorecard.was_rejected)


def opinion(attempt: Attempt, spec: AgreeSpec) -> Opinions:
    run = stored_run(attempt)
    with attempt.host.database.read() as tx:
        detail = runs.detail(tx, run.id)
    scorecard = next(iter(detail.scorecards), None)
    if scorecard is None or spec.criterion not in scorecard.scores:
        raise TaskFailed(f"The run has no score on {spec.criterion}. Run `machine grade` first.")
    paying = [name for name, one in spec.machine.criteria.items() if one.grader.is_paid and name in scorecard.scores]
    requests: list[ModelRequest] = []
    reference = _asked(attempt, spec, run, requests) if spec.grader else _marked(detail, spec.criterion)
    return Opinions(
        run=run.id,
        input=detail.summary.input,
        own=_brief(scorecard.scores[spec.criterion]),
        reference=_brief(reference),
        own_cost=scorecard.cost // len(paying) if spec.criterion in paying else 0,
        reference_cost=sum(request.cost for request in requests),
    )


def agreement(attempt: Attempt, spec: AgreeSpec) -> AgreementReport:
    outcomes = results.Outcomes(attempt.host.database, attempt.job.id, Opinions)
    report = spec.report(attempt.job.routing, list(outcomes), outcomes.commonest_causes)
    if not (spec.suite and spec.reference == "feedback"):
        return report
    with attempt.host.database.read() as tx:
        return report.model_copy(update={"corrected": labels.corrected_scores(tx, spec.suite).get(spec.criterion)})


def _asked(attempt: Attempt, spec: AgreeSpec, run: Run, requests: list[ModelRequest]) -> Score:
    def judge_model(grader: GraderSummary) -> Model:
        return attempt.model(attempt.judge_route(spec.machine, grader), Stopwatch(), requests.append)

    assert spec.grader
    criterion = Criterion(spec.machine.criteria[spec.criterion].description)
    try:
        return spec.grader.grade(criterion, Grading(run, spec.machine.intent, None, judge_model, attempt.sandbox))
    except GraderFault as fault:
        raise TaskFailed(str(fault)) from None


def _marked(detail: RunDetail, criterion: str) -> Score:
    """The latest review of this very criterion goes before any mark on the run as a whole."""
    if review := next((review for review in detail.reviews if review.criterion == criterion), None):
        verdict = "good" if review.passed else "bad"
        return Score(float(verdict == "good"), f"{review.member} marked it {verdict} on {criterion}.")
    mark = next(iter(detail.feedback), None)  # The last mark counts, and a corrected reply was wrong.
    if mark is None:
        raise TaskFailed("Nobody has marked the run good or bad.")
    return Score(float(mark.mark == "good"), f"{mark.member} marked it {mark.mark}. {mark.text or ''}")


def _brief(score: Score) -> Score:
    return Score(score.value, excerpt(well_formed(score.reason), _LONGEST_REASON))
