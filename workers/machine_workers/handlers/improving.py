"""The steps that a job of many stages cannot take itself, since they call a model or use the store."""

from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.errors import describe
from machine_core.improve.ask import AskSpec
from machine_core.improve.gating import DecideSpec, EnterSpec, Entry
from machine_core.improve.revise import ReviseSpec, revised
from machine_core.running.stopwatch import Stopwatch
from machine_core.running.trajectory import AssistantMessage
from machine_workers.attempt import Attempt, TaskFailed
from machine_workers.store import candidates, snapshots


def ask(attempt: Attempt, spec: AskSpec) -> AssistantMessage:
    (route,) = spec.routes(attempt.order.routing)
    return attempt.model(route, Stopwatch(), lambda request: None).complete(spec.prompt)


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


def enter(attempt: Attempt, spec: EnterSpec) -> Entry:
    order, database = attempt.order, attempt.host.database
    with database.write() as tx:
        place = candidates.enter(tx, order, spec)
    with database.read() as tx:
        number = candidates.attempt(tx, order.project, spec.candidate.name, spec.live, spec.cases.hash, place)
    return Entry(candidate=order.id, attempt=number)


def decide(attempt: Attempt, spec: DecideSpec) -> Entry:
    with attempt.host.database.write() as tx:
        candidates.decide(tx, spec)
    return Entry(candidate=spec.candidate, attempt=spec.decision.attempt)
