"""A machine gets v1 from the first suite that grades real answers of it."""

from collections.abc import Callable

from sqlalchemy import func, select

from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.registry import is_placeholder
from machine_core.models.routing import Routing
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs, runs
from machine_workers.store.versions import versions

FIRST = "v1"


def labeller(tx: Transaction) -> Callable[[str, JobSpec, Routing], str]:
    """Give a function that labels new jobs, and asks the store once for each snapshot."""
    known: dict[tuple[str, str], str] = {}

    def label(project: str, spec: JobSpec, routing: Routing) -> str:
        """A job that is about to make v1 is called so from its start, since its runs carry the label."""
        if not (manifests := spec.manifests):
            return ""
        if (key := (project, manifests[0].snapshot)) not in known:
            known[key] = versions.label(tx, project, manifests[0])
        return known[key] or (FIRST if may_make(spec, routing) else "")

    return label


def may_make(spec: JobSpec, routing: Routing) -> bool:
    """The machine must be as its author has it. A candidate or an old revision is graded by another snapshot."""
    if not (isinstance(spec, SuiteSpec) and spec.grade and spec.machine.snapshot == spec.graded_by.snapshot):
        return False
    return not is_placeholder(spec.agent_route(routing).provider)


def settle(tx: Transaction, job: str, spec: SuiteSpec) -> str:
    """As such a job ends, make v1 if its runs have earned that. Correct its label, and return the label."""
    row = tx.run(select(*jobs.c["project", "member", "lineage", "version"]).where(jobs.c.id == job)).one()
    if not versions.label(tx, row.project, spec.machine) and _has_answered(tx, job):
        versions.ensure_first(tx, row.project, spec.machine, row.member)
        above = jobs.c.id.in_(row.lineage.split()), jobs.c.machine == spec.machine.name
        tx.run(jobs.update().where(*above).values(version=FIRST))
        return FIRST
    true = versions.label(tx, row.project, spec.machine)
    if row.version != FIRST or (true and not true.endswith("+edits")):
        return str(row.version)
    summary = func.replace(runs.c.summary, f'"version":"{FIRST}"', f'"version":"{true}"')
    tx.run(runs.update().where(runs.c.job == job).values(version=true, summary=summary))
    tx.update(jobs, [{"id": job, "version": true}])
    return true


def _has_answered(tx: Transaction, job: str) -> bool:
    graded = runs.c.job == job, runs.c.status == "graded", ~runs.c.summary.contains('"is_forfeit":true')
    return tx.first(select(runs.c.id).where(*graded).limit(1)) is not None
