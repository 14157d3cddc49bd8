"""The next stage of a job of many."""

from machine_core.jobs.replay import NextChildren, replay
from machine_core.jobs.spec import StagedSpec
from machine_core.record import Record
from machine_workers.attempt import Attempt
from machine_workers.store import results


def next_stage(attempt: Attempt, spec: StagedSpec) -> Record | NextChildren:
    return replay(spec, results.ended_children(attempt.host.database, attempt.order))
