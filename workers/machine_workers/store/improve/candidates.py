"""This module stores candidates, and counts the attempts that set the gate's bar."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Literal

from pydantic import Field, computed_field
from sqlalchemy import exists, func, select

from machine_core.definition.manifest import Manifest
from machine_core.improve.gate.compare import fingerprint
from machine_core.improve.gate.propose import stand_in
from machine_core.jobs.spec import JobInfo
from machine_core.models.options import ModelOptions
from machine_core.models.registry import is_placeholder, placeholders
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.stats.evidence import PASSING
from machine_core.stats.gate import Decision
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, by_id, page_of
from machine_workers.store.database.states import JobStatus
from machine_workers.store.database.tables import candidates, jobs, machines, versions
from machine_workers.store.team import events
from machine_workers.store.team.events import Event
from machine_workers.store.versions import snapshots
from machine_workers.store.versions.versions import Version, VersionEntry, history

# `outdated`: the version that it was measured against is no longer live.
CandidateStatus = Literal["pending", "committed", "outdated", "withdrawn"]


class Candidate(Record):
    id: str
    project: str
    machine: str
    status: CandidateStatus
    change: str
    manifest: Manifest
    base: str = Field(description="The snapshot of the working tree from which it was made.")
    against: str = Field(description="The snapshot that was live.")
    harness: str
    model: str = Field(description="What it ran on, which an option may have put in place of its own.")
    job: str
    job_status: JobStatus
    job_reason: str | None = Field(None, description="Why its job is paused, cancelled or failed.")
    member: str
    created_at: float
    decision: Decision | None = Field(description="Null until both sides are fully graded.")
    stand_in: str | None = Field(None, description="How it was measured otherwise than it would run when live.")
    version: VersionEntry | None = Field(None, description="What it became, if it was committed.")

    @computed_field(description="Where it stands, more exactly than `status` says.")  # type: ignore[prop-decorator]
    @property
    def state(self) -> str:
        if self.version:
            return self.version.state
        if self.status != "pending":
            return self.status
        if self.decision is None:
            return {"running": "measuring", "done": "unfinished"}.get(self.job_status, self.job_status)
        return "refused" if self.objection(self.against) else "passed"

    def objection(self, live_snapshot: str) -> str | None:
        """Say why it may not go live, unless it may."""
        if self.against != live_snapshot:
            return "It was measured against a version that is no longer live."
        if is_placeholder(self.harness):
            return "It was measured on the echo harness, which says nothing of quality."
        if self.decision is None:
            why = {"done": "some runs ended in an error", "failed": "its job failed"}
            cause = why.get(self.job_status, f"its job is {self.job_status}")
            return f"It is not fully measured, since {cause}. See: machine watch {self.job}"
        if self.manifest.snapshot == live_snapshot:
            return "It is the same as the live version."
        return self.stand_in if self.decision.verdict in PASSING else self.decision.reason


_live = versions.alias("live")
_CANDIDATES = (
    select(
        candidates,
        jobs.c.routing,
        jobs.c.status.label("job_status"),
        jobs.c.reason.label("job_reason"),
        func.coalesce(_live.c.snapshot, candidates.c.against).label("live_snapshot"),
        exists().where(versions.c.candidate == candidates.c.id).label("committed"),
    )
    .join_from(candidates, jobs, jobs.c.id == candidates.c.job)
    # The machine has no version yet if the job that made the candidate is its first.
    .outerjoin(machines, (machines.c.project == candidates.c.project) & (machines.c.name == candidates.c.machine))
    .outerjoin(
        _live,
        (_live.c.project == machines.c.project)
        & (_live.c.machine == machines.c.name)
        & (_live.c.number == machines.c.live),
    )
    .order_by(candidates.c.number.desc())
)


def enter(tx: Transaction, job: JobInfo, candidate: Manifest, live: str, base: str, cases: str, change: str) -> int:
    """Give its place in line. It takes the id of the job that enters it, so entering twice gives one candidate."""
    route = job.routing.agent(candidate.model)
    row = {
        "id": job.id,
        "project": job.project,
        "machine": candidate.name,
        "manifest": candidate.model_dump_json(),
        "snapshot": candidate.snapshot,
        "base": base,
        "against": live,
        "case_set": cases,
        "change": change,
        "harness": route.provider,
        "model": route.name,
        "job": job.root,
        "member": job.member,
        "created_at": tx.now,
        "withdrawn": False,
    }
    tx.insert_new(candidates, row)
    return int(tx.run(select(candidates.c.number).where(candidates.c.id == job.id)).scalar_one())


def attempt(tx: Transaction, project: str, machine: str, live: str, case_set: str, place: int | None = None) -> int:
    """Give k for the candidate at this place in line, or for the next to enter.

    Places are handed out under the writers' lock, so those before one never change, and counting them needs no lock.
    """
    earlier = select(candidates.c.case_set).where(
        candidates.c.project == project,
        candidates.c.machine == machine,
        candidates.c.against == live,
        candidates.c.harness.not_in(placeholders()),  # it learnt nothing about the cases, and cannot pass
    )
    uses = Counter(tx.run(earlier if place is None else earlier.where(candidates.c.number < place)).scalars())
    same = uses.pop(case_set, 0)
    own = set(map(fingerprint, snapshots.get_cases(tx, case_set))) if uses else set()
    overlapping = (other for other in uses if not own.isdisjoint(map(fingerprint, snapshots.get_cases(tx, other))))
    return 1 + same + sum(uses[other] for other in overlapping)


def decide(tx: Transaction, candidate: str, decision: Decision, withdrawn: bool) -> None:
    decided = candidates.update().where(candidates.c.id == candidate)
    tx.run(decided.values(decision=decision.model_dump_json(), withdrawn=withdrawn))
    if decision.verdict in PASSING and not withdrawn:
        row = tx.run(select(*candidates.c["machine", "member", "job"]).where(candidates.c.id == candidate)).one()
        data = {"candidate": candidate, "machine": row.machine, "member": row.member, "reason": decision.reason}
        events.emit(tx, [Event(kind="candidate.passed", root=row.job, job=row.job, data=data)])


def get(tx: Transaction, typed_id: str, usual: ModelOptions) -> Candidate:
    """`usual` holds the options under which a live version runs."""
    return _reader(tx, usual)(by_id(tx, _CANDIDATES, candidates, typed_id, "versions NAME"))


def find(tx: Transaction, usual: ModelOptions, before: int | None, limit: int, **wanted: str | None) -> Page[Candidate]:
    """The newest comes first."""
    query = _CANDIDATES.where(*(candidates.c[name] == value for name, value in wanted.items() if value))
    if before is not None:
        query = query.where(candidates.c.number < before)
    return page_of(tx.all(query.limit(limit + 1)), limit, _reader(tx, usual), "number")


def committed(tx: Transaction, usual: ModelOptions, project: str, machine: str) -> list[Candidate]:
    became = select(versions.c.candidate).where(versions.c.project == project, versions.c.machine == machine)
    return list(map(_reader(tx, usual), tx.all(_CANDIDATES.where(candidates.c.id.in_(became)))))


def _reader(tx: Transaction, usual: ModelOptions) -> Callable[[AnyRow], Candidate]:
    @cache
    def by_candidate(project: str, machine: str) -> dict[str | None, Version]:
        """One that was committed again after a revert has two versions. The live one counts, or else the newest."""
        known = sorted(history(tx, project, machine), key=lambda version: (not version.reverted, version.number))
        return {version.candidate: version for version in known}

    def read(row: AnyRow) -> Candidate:
        manifest = Manifest.model_validate_json(row.manifest)
        parsed = {
            "status": _status(row),
            "manifest": manifest,
            "stand_in": stand_in(Routing.model_validate_json(row.routing), usual, manifest),
            "decision": row.decision and Decision.model_validate_json(row.decision),
            "version": by_candidate(row.project, row.machine).get(row.id) if row.committed else None,
        }
        return Candidate(**{**row._mapping, **parsed})

    return read


def _status(row: AnyRow) -> CandidateStatus:
    if row.committed:
        return "committed"
    if row.withdrawn:
        return "withdrawn"
    return "pending" if row.against == row.live_snapshot else "outdated"
