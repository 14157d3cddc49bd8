"""How long a trial's writes hold the writers' lock when nothing else wants the cores."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from machine_core.definition.rubric import Score
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.models.routing import Routing
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.messages import AssistantMessage
from machine_core.records.run import Run
from machine_core.records.usage import Usage
from machine_workers.store.database.connection import Database
from machine_workers.store.database.writer import Operation
from machine_workers.store.ledger import ledger
from machine_workers.store.runs.runs import Origin, RunRows
from machine_workers.store.scheduling import dispatch, jobs, new_jobs, tasks, workers
from machine_workers.store.team import events
from machine_workers.store.versions import snapshots

SCORECARD = Scorecard(snapshot="s", weights={"right": 1}, scores={"right": Score(1, "It is right.")})


def seconds_under_the_lock(url: str, group: int, trials: int) -> float:
    """For one trial of two calls, where each write is committed with `group` of its kind."""
    held = 0.0

    def write(operation: Operation[Any, Any], items: Sequence[Any]) -> Sequence[Any]:
        nonlocal held
        with database.write() as tx:
            started = time.perf_counter()
            answers = operation(tx, items)
        held += time.perf_counter() - started
        return answers

    def call_a_model(claims: Sequence[tasks.Claim]) -> None:
        calls = [ledger.Call(new_id(), "ada", job, "m", "openai:m", "agent") for _ in claims]
        write(
            ledger.reserve, [ledger.Reservation(c, 1000, claim.fence) for c, claim in zip(calls, claims, strict=True)]
        )
        write(ledger.settle, [ledger.Settlement(call, 100, Usage(input=120, output=30)) for call in calls])
        write(events.emit, [events.Event(kind="run.replied", root=job, job=job, data={"text": "42"}) for _ in calls])

    def progress(claim: tasks.Claim, scorecard: Scorecard | None) -> tasks.TaskProgress:
        run = Run(id=str(claim.fence.task), input="Why?", trajectory=[AssistantMessage(text="Because. " * 100)])
        rows = RunRows.of(run, Origin("bench", "ada", job), scorecard, graded_in=job, with_trajectory=not scorecard)
        return tasks.TaskProgress(claim.fence, rows, rows.row["summary"])

    with closing(Database.open(url)) as database:
        with database.write() as tx:
            cases = snapshots.put_cases(tx, [Case(id=str(number), input="Why?") for number in range(trials)])
            job_settings = jobs.JobSettings("bench", "ada", Routing(provider="echo"), group, None)
            job = new_jobs.submit(tx, CheckCasesSpec(cases=cases), job_settings, 10**12, None)
            workers.renew(tx, workers.WorkerInfo(id="w", name="w", slots={"sandbox": group}), 3600)
        while deliveries := write(dispatch.dispatch, [None])[0]:
            claims = write(tasks.claim, [tasks.ClaimRequest(delivery.task, "w", new_id()) for delivery in deliveries])
            call_a_model(claims)
            write(tasks.keep, [progress(claim, None) for claim in claims])
            call_a_model(claims)
            write(tasks.finish, [tasks.Outcome(progress(claim, SCORECARD)) for claim in claims])
    return held / trials
