"""A trial that has a run to reuse stores a copy as its own progress, and then goes on as after a pause."""

import time
from dataclasses import replace
from typing import TypeVar

from machine_core.grading.scorecard import Scorecard, keep_unchanged, take_corrections
from machine_core.jobs.reuse import differing, differs
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import new_id
from machine_core.records.messages import Message, ModelRequest, SideCall
from machine_core.records.run import Run
from machine_workers.handlers.grade import blank_scorecard
from machine_workers.runtime.attempt import Attempt
from machine_workers.runtime.journal import take_back_failed_call
from machine_workers.store.runs import blobs, copies, runs
from machine_workers.store.runs.copies import DueTrial
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import tasks

Step = TypeVar("Step", bound=Message | SideCall)


def take_stored_run(attempt: Attempt, spec: SuiteSpec, origin: Origin) -> None:
    due, case = DueTrial(attempt.job, attempt.claim.case_position, attempt.claim.trial), attempt.case
    with attempt.host.database.read() as tx:
        if not (source := copies.run_for(tx, due)):
            return None
        run, made_in, contents = runs.whole(tx, source), runs.origin_of(tx, source), blobs.of_run(tx, source)
        assert case and made_in and made_in.job
        # A later grading may have been asked for only where the score was low.
        earlier = runs.scorecards_of(tx, source, made_in.job)
    if run is None:
        return attempt.host.writer.call(copies.refuse, (due, "that job has been pruned"))
    if parts := differing(attempt.conditions, run.conditions):
        return attempt.host.writer.call(copies.refuse, (due, differs(parts[0])))

    if not run.reused_from:
        run.reused_from, run.reused_from_job = run.id, made_in.job
    run.id, run.started_at, run.version, run.snapshot = (
        new_id(),
        time.time(),
        attempt.job.version,
        spec.machine.snapshot,
    )
    take_corrections(run, case)
    for side in run.sides:
        side.case_id = case.id
        _mark_requests(side)
        if not run.stop_reason:
            take_back_failed_call(attempt, side, made_in.job, "unproven", "reported")
    scorecard = _with_verdicts(attempt, spec, run, earlier[0]) if earlier and spec.grade else None
    rows = RunRows.of(run, origin, scorecard, graded_in=attempt.job.id)
    attempt.note(replace(rows, parts=contents | rows.parts))
    attempt.keep()
    with attempt.host.database.read() as tx:
        attempt.claim = tasks.claimed(tx, attempt.claim.fence)
    return None


def _with_verdicts(attempt: Attempt, spec: SuiteSpec, run: Run, earlier: Scorecard) -> Scorecard:
    """Keep the verdict of each judge that is asked the same at the same address. Every other grader works again."""
    scorecard, routing, rubric = blank_scorecard(attempt, spec.graded_by, run), attempt.job.routing, spec.graded_by
    moved = differing(scorecard.addresses, earlier.addresses)
    asked = {name: fingerprint for name, fingerprint in earlier.fingerprints.items() if name not in moved}
    keep_unchanged(scorecard, [earlier.model_copy(update={"fingerprints": asked})])
    judges = {name: rubric.judge_route(routing, rubric.criteria[name].grader).name for name in scorecard.addresses}
    kept = {judges[name] for name in scorecard.scores}
    scorecard.judges = [judge for judge in scorecard.judges if judge in kept]
    # A request names only its model, so it is no saving if that model has to give any of its verdicts again.
    kept -= {judge for name, judge in judges.items() if name in earlier.scores and name not in scorecard.scores}
    scorecard.requests = [_reused(request) for request in earlier.requests if request.model in kept]
    return scorecard


def _mark_requests(run: Run) -> None:
    run.trajectory = [*map(_with_reused_request, run.trajectory)]
    run.earlier_attempts = [[*map(_with_reused_request, attempt)] for attempt in run.earlier_attempts]
    run.side_calls = [*map(_with_reused_request, run.side_calls)]
    run.failed_requests = [*map(_reused, run.failed_requests)]


def _with_reused_request(step: Step) -> Step:
    request = getattr(step, "request", None)
    return step.model_copy(update={"request": _reused(request)}) if request else step  # type: ignore[return-value]


def _reused(request: ModelRequest) -> ModelRequest:
    return request.model_copy(update={"is_reused": True})
