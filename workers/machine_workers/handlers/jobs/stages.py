"""The next stage of a job of many."""

from machine_core.jobs.replay import NextChildren, replay
from machine_core.jobs.spec import StagedSpec
from machine_core.records.base import Record
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.scheduling import results


def next_stage(attempt: Attempt, spec: StagedSpec) -> Record | NextChildren:
    return replay(spec, results.ended_children(attempt.host.database, attempt.job))
