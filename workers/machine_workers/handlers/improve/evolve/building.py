"""Making a revision of a draft."""

import hashlib

from machine_core.definition.loading import Loaded
from machine_core.improve.evolve.revision import Revision, RevisionProblem
from machine_core.improve.evolve.sources import RevisionDraft, ToolRefusal, frozen_hash, sources_of
from machine_core.improve.evolve.steps import BuildResult, BuildSpec, Built, SearchSetup
from machine_core.improve.evolve.validation import validate
from machine_core.sandbox.backend import NoIsolation, sandbox_backend
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import archive
from machine_workers.store.improve.archive_folder import ArchiveFolder
from machine_workers.store.scheduling.results import JobInfo
from machine_workers.store.versions import snapshots


def build(attempt: Attempt, spec: BuildSpec) -> BuildResult:
    if problem := sandbox_backend().problem():  # at the baseline too, and so before anything is spent
        raise NoIsolation(problem)
    database, setup = attempt.host.database, spec.bench
    base = attempt.loaded(setup.machine.snapshot)
    try:
        with database.read() as tx:
            cases = snapshots.get_cases(tx, setup.cases.hash)
            sources = _sources(tx, attempt.job, setup, spec.draft) if spec.draft else sources_of(base.snapshot)
    except ToolRefusal as refusal:
        return BuildResult(refusal=(refusal.kind, refusal.text))
    checked = validate(base, sources, cases)
    if spec.draft is None and isinstance(checked, RevisionProblem):
        raise TaskFailed(f"The machine cannot be searched from as it stands. {checked.text}")

    with database.write() as tx:
        revision = archive.built_by(tx, attempt.job.id)
        if revision is None:
            revision = _revision(tx, attempt.job, spec, base, checked)
            archive.add(tx, revision, sources, attempt.job.id)
            if isinstance(checked, Loaded):
                snapshots.put_snapshot(tx, checked.snapshot)
    machine = attempt.loaded(revision.snapshot).manifest if revision.snapshot else None
    return BuildResult(built=Built(revision=revision, machine=machine))


def _sources(tx: Transaction, job: JobInfo, setup: SearchSetup, draft: RevisionDraft) -> dict[str, str]:
    parent = ArchiveFolder(tx, job.project, job.machine, setup.held_out.hash).revisions.get(f"r{draft.parent}")
    if parent is None:
        raise ToolRefusal("no_such_revision", f"The archive has no r{draft.parent}.")
    if setup.rollback_on_regression and parent.is_regression:
        raise ToolRefusal("regression", f"{parent.name} scored below r{parent.parent}, and is not built on.")
    return draft.applied_to(archive.files_of(tx, job.project, job.machine, parent.number))


def _revision(
    tx: Transaction, job: JobInfo, spec: BuildSpec, base: Loaded, checked: Loaded | RevisionProblem
) -> Revision:
    if isinstance(checked, Loaded):
        same = {one.snapshot: one for one in archive.find(tx, job.project, job.machine) if one.job == job.root}
        if twin := same.get(checked.snapshot.hash):
            checked = RevisionProblem(kind="duplicate", text=f"It is the same as {twin.name}.")
    draft = spec.draft
    return Revision(
        number=archive.next_number(tx, job.project, job.machine),
        project=job.project,
        machine=job.machine,
        job=job.root,
        iteration=spec.iteration,
        parent=draft.parent if draft else None,
        hypothesis=draft.hypothesis if draft else f"The machine as it stands, {job.version}.",
        predicted=draft.predicted if draft else None,
        conditions=_conditions(job, spec.bench, base),
        case_set=spec.bench.cases.hash,
        snapshot=checked.snapshot.hash if isinstance(checked, Loaded) else None,
        problem=checked if isinstance(checked, RevisionProblem) else None,
        submitted=spec.submitted or draft is None,
        created_at=tx.now,
    )


def _conditions(job: JobInfo, setup: SearchSetup, base: Loaded) -> str:
    models = [(route.hashed_name, route.effort) for route in setup.suite(setup.machine).routes(job.routing)]
    return hashlib.sha256(ascii((setup.cases.hash, models, frozen_hash(base.snapshot))).encode()).hexdigest()[:16]
