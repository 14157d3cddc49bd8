"""Making a revision of a draft."""

import hashlib

from machine_core.definition.loading import Loaded
from machine_core.improve.evolve.revision import Problem, Revision
from machine_core.improve.evolve.sources import Draft, Refusal, frozen_hash, sources_of
from machine_core.improve.evolve.steps import Bench, BuildResult, BuildSpec, Built
from machine_core.improve.evolve.validation import validate
from machine_core.running.isolation.probe import require_isolation
from machine_workers.attempt import Attempt, TaskFailed
from machine_workers.store import archive, snapshots
from machine_workers.store.archive_folder import ArchiveFolder
from machine_workers.store.database import Transaction
from machine_workers.store.results import Order


def build(attempt: Attempt, spec: BuildSpec) -> BuildResult:
    require_isolation()  # at the baseline too, and so before anything is spent
    database, bench = attempt.host.database, spec.bench
    base = attempt.loaded(bench.machine.snapshot)
    try:
        with database.read() as tx:
            cases = snapshots.get_cases(tx, bench.cases.hash)
            sources = _sources(tx, attempt.order, bench, spec.draft) if spec.draft else sources_of(base.snapshot)
    except Refusal as refusal:
        return BuildResult(refusal=(refusal.kind, refusal.text))
    checked = validate(base, sources, cases)
    if spec.draft is None and isinstance(checked, Problem):
        raise TaskFailed(f"The machine cannot be searched from as it stands. {checked.text}")

    with database.write() as tx:
        revision = archive.built_by(tx, attempt.order.id)
        if revision is None:
            revision = _revision(tx, attempt.order, spec, base, checked)
            archive.add(tx, revision, sources, attempt.order.id)
            if isinstance(checked, Loaded):
                snapshots.put_snapshot(tx, checked.snapshot)
    machine = attempt.loaded(revision.snapshot).manifest if revision.snapshot else None
    return BuildResult(built=Built(revision=revision, machine=machine))


def _sources(tx: Transaction, order: Order, bench: Bench, draft: Draft) -> dict[str, str]:
    parent = ArchiveFolder(tx, order.project, order.machine, bench.held_out.hash).revisions.get(f"r{draft.parent}")
    if parent is None:
        raise Refusal("no_such_revision", f"The archive has no r{draft.parent}.")
    if bench.rollback_on_regression and parent.is_regression:
        raise Refusal("regression", f"{parent.name} scored below r{parent.parent}, and is not built on.")
    return draft.applied_to(archive.files_of(tx, order.project, order.machine, parent.number))


def _revision(tx: Transaction, order: Order, spec: BuildSpec, base: Loaded, checked: Loaded | Problem) -> Revision:
    if isinstance(checked, Loaded):
        same = {one.snapshot: one for one in archive.find(tx, order.project, order.machine) if one.job == order.root}
        if twin := same.get(checked.snapshot.hash):
            checked = Problem(kind="duplicate", text=f"It is the same as {twin.name}.")
    draft = spec.draft
    return Revision(
        number=archive.next_number(tx, order.project, order.machine),
        project=order.project,
        machine=order.machine,
        job=order.root,
        iteration=spec.iteration,
        parent=draft.parent if draft else None,
        hypothesis=draft.hypothesis if draft else f"The machine as it stands, {order.version}.",
        predicted=draft.predicted if draft else None,
        conditions=_conditions(order, spec.bench, base),
        case_set=spec.bench.cases.hash,
        snapshot=checked.snapshot.hash if isinstance(checked, Loaded) else None,
        problem=checked if isinstance(checked, Problem) else None,
        submitted=spec.submitted or draft is None,
        created_at=tx.now,
    )


def _conditions(order: Order, bench: Bench, base: Loaded) -> str:
    models = [(route.name, route.effort) for route in bench.suite(bench.machine).routes(order.routing)]
    return hashlib.sha256(ascii((bench.cases.hash, models, frozen_hash(base.snapshot))).encode()).hexdigest()[:16]
