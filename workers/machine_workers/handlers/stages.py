"""The next stage of a job of many."""

from machine_core.jobs.replay import NextChildren, replay
from machine_core.jobs.spec import StagedSpec
from machine_core.record import Record
from machine_workers.attempt import Attempt
from machine_workers.store import results


def next_stage(attempt: Attempt, spec: StagedSpec) -> Record | NextChildren:
    with attempt.host.database.read() as tx:
        ended = results.ended_children(tx, attempt.order)
    return replay(spec, ended)
