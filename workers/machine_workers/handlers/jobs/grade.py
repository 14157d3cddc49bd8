"""Grading a run. Verdicts that earlier attempts stored are not paid for again."""

from collections.abc import Sequence
from dataclasses import replace

from machine_core.definition.grader import GraderSummary, Grading
from machine_core.grading.regrading import fingerprints, keep_unchanged, take_corrections
from machine_core.grading.scorecard import Scorecard, fill
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.prompt import Model
from machine_core.models.registry import is_placeholder
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.versions import snapshots


def stored_run(attempt: Attempt) -> Run:
    if (run := attempt.stored_run()) is None:
        raise TaskFailed("The run's trajectory has been pruned.")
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
    scorecard = Scorecard.blank(machine, manifest.snapshot)
    scorecard.fingerprints = fingerprints(machine, manifest, attempt.job.routing, run)
    if claim.scorecard:
        stored = Scorecard.model_validate_json(claim.scorecard)
        scorecard.requests = stored.requests  # paid for, even if by a rubric that has since been replaced
        scorecard = stored if stored.snapshot == scorecard.snapshot and not (corrected or is_corrected) else scorecard
        earlier = [stored, *earlier]
    keep_unchanged(scorecard, earlier)
    clock = Stopwatch(max((request.ended for request in scorecard.requests), default=Stopwatch.continuing(run)()))

    def note() -> None:
        attempt.note(RunRows.of(run, origin, scorecard, graded_in=attempt.job.id, with_trajectory=is_corrected))

    def judge_model(grader: GraderSummary) -> Model:
        if scorecard.requests:  # an earlier verdict was paid for
            note()
            attempt.keep()
        route = manifest.judge_route(attempt.job.routing, grader)
        if route.name not in scorecard.judges:
            scorecard.judges.append(route.name)
        return attempt.model(route, clock, scorecard.requests.append)

    case = case and case.within(machine.environment)
    try:
        fill(scorecard, machine, Grading(run, machine.intent, case, judge_model, attempt.sandbox, attempt.environments))
    finally:
        note()
    if scorecard.fault:
        raise TaskFailed(scorecard.fault, is_rejection=scorecard.was_rejected)
