"""The steps that a job of many stages cannot take itself, since they call a model or use the store."""

from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.improve.gate.propose import DecideSpec, EnterSpec, GateEntry
from machine_core.improve.gate.revise import ReviseSpec, revised
from machine_core.improve.gate.waves import DealSpec, Waves
from machine_core.records.errors import describe
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.improve import candidates
from machine_workers.store.versions import snapshots


def revise(attempt: Attempt, spec: ReviseSpec) -> Manifest:
    database = attempt.host.database
    with database.read() as tx:
        base = snapshots.get_snapshot(tx, spec.machine.snapshot)
    try:
        snapshot = revised(base, spec.files)
    except ValueError as error:
        raise TaskFailed(describe(error)) from None
    manifest = load_snapshot(snapshot).manifest
    with database.write(locked=False) as tx:
        snapshots.put_snapshot(tx, snapshot)
    return manifest


def enter(attempt: Attempt, spec: EnterSpec) -> GateEntry:
    job, database = attempt.job, attempt.host.database
    with database.write() as tx:
        place = candidates.enter(tx, job, spec)
    with database.read() as tx:
        number = candidates.attempt(tx, job.project, spec.candidate.name, spec.live, spec.cases.hash, place)
    return GateEntry(candidate=job.id, attempt=number)


def deal(attempt: Attempt, spec: DealSpec) -> Waves:
    database = attempt.host.database
    with database.read() as tx:
        cases = snapshots.get_cases(tx, spec.cases.hash)
    with database.write(locked=False) as tx:
        waves = [snapshots.put_cases(tx, wave) for wave in spec.dealt(cases)]
    return Waves(waves=[wave.model_copy(update={"held_out": spec.cases.held_out}) for wave in waves])


def decide(attempt: Attempt, spec: DecideSpec) -> GateEntry:
    with attempt.host.database.write() as tx:
        candidates.decide(tx, spec)
    return GateEntry(candidate=spec.candidate, attempt=spec.decision.attempt)
