"""A comparison runs each side in waves, which are suites. To all who read them, a side's waves are one suite."""

from pydantic import Field
from sqlalchemy import select

from machine_core.kinds import spec_class
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs

COMPARISONS = ("compare", "propose")


class Side(Record):
    name: str = Field(description="`live` or `candidate`.")
    comparison: str = Field(description="The job that ran both sides.")
    cases: CaseSet = Field(description="These include any that an early stop left out.")
    waves: list[str] = Field(description="The suites so far, in order. The id of any of them stands for the side.")


def find(tx: Transaction, job: str) -> list[Side]:
    """Give both sides of a comparison, the side that a wave belongs to, and nothing for any other job."""
    parent = select(jobs.c.parent).where(jobs.c.id == job).correlate(None).scalar_subquery()
    comparing = jobs.c.kind.in_(COMPARISONS), (jobs.c.id == job) | (jobs.c.id == parent)
    if not (row := tx.first(select(*jobs.c["id", "kind", "spec"]).where(*comparing))):
        return []
    from machine_core.improve.gate.compare import TwoSidesSpec  # A plain suite loads no way to improve.

    spec = spec_class(row.kind).model_validate_json(row.spec)
    assert isinstance(spec, TwoSidesSpec)
    ids = {child.key: child.id for child in tx.all(select(*jobs.c["key", "id"]).where(jobs.c.parent == row.id))}
    waves = {side: [ids[keys[side]] for keys in spec.waves if keys[side] in ids] for side in spec.sides}
    own = {side: suites for side, suites in waves.items() if suites and job in (row.id, *suites)}
    return [Side(name=side, comparison=row.id, cases=spec.cases, waves=suites) for side, suites in own.items()]


def suites(tx: Transaction, job: str) -> list[str]:
    """Give the jobs whose runs count as this one's."""
    return [wave for side in find(tx, job) for wave in side.waves] or [job]
