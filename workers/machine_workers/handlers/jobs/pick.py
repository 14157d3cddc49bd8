"""Storing a part of a set of cases."""

from machine_core.jobs.pick import PickSpec
from machine_core.records.case_set import CaseSet
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.versions import snapshots


def pick(attempt: Attempt, spec: PickSpec) -> CaseSet:
    with attempt.host.database.write(locked=False) as tx:
        picked = snapshots.put_cases(tx, snapshots.cases_at(tx, spec.cases.hash, spec.positions))
    return picked.model_copy(update={"held_out": spec.cases.held_out})
