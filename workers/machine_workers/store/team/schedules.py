"""A schedule starts suites of a machine's live version by the clock."""

from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator
from sqlalchemy import select

from machine_core.definition.config import ProjectName
from machine_core.definition.snapshot import MachineName
from machine_core.models.options import ModelOptions
from machine_core.records.base import Record, new_id
from machine_core.records.case import CaseSet
from machine_core.records.limits import MAX_CONCURRENCY, MAX_TRIALS_PER_CASE
from machine_core.records.money import Amount
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import by_id
from machine_workers.store.database.tables import schedules
from machine_workers.store.team import events
from machine_workers.store.team.events import Event


class ScheduledSuite(Record):
    project: ProjectName
    machine: MachineName
    cron: str = Field(max_length=200, description="Minute, hour, day, month and weekday, or a name such as @daily.")
    timezone: str = Field("UTC", max_length=64)
    cases: CaseSet
    trials: int = Field(3, ge=1, le=MAX_TRIALS_PER_CASE)
    options: ModelOptions = Field(default_factory=ModelOptions)
    budget: Amount | None = Field(description="Of each suite, in nanodollars.")
    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY)

    @model_validator(mode="after")
    def _has_a_next_time(self) -> Self:
        try:
            ZoneInfo(self.timezone)
        except (LookupError, ValueError, OSError):
            raise ValueError(f"{self.timezone!r} is no time zone; give one such as UTC or Europe/Paris") from None
        try:
            if len(self.cron.split()) not in (1, 5):  # a sixth field would be seconds
                raise ValueError
            self.next_after(0)
        except (LookupError, ValueError, ArithmeticError):
            raise ValueError(
                f'{self.cron!r} is no cron line, or never comes; "0 6 * * 1-5" is 6:00 on weekdays'
            ) from None
        return self

    def next_after(self, now: float) -> float:
        from croniter import croniter

        return croniter(self.cron, datetime.fromtimestamp(now, ZoneInfo(self.timezone))).get_next(float)


class Schedule(Record):
    id: str
    member: str = Field(description="Whose jobs they are.")
    suite: ScheduledSuite
    next_at: float
    job: str | None = Field(None, description="The latest suite, until it has ended and been compared.")
    baseline: str | None = Field(None, description="The latest that has been.")
    news: str | None = Field(None, description="How the latest went.")


def add(tx: Transaction, member: str, suite: ScheduledSuite) -> Schedule:
    row = {"id": new_id(), "member": member, "body": suite.model_dump_json(), "next_at": suite.next_after(tx.now)}
    tx.insert(schedules, [row])
    return get(tx, str(row["id"]))


def every(tx: Transaction, *, needing_care: bool = False) -> list[Schedule]:
    query = select(schedules).order_by(schedules.c.next_at, schedules.c.id)
    if needing_care:
        query = query.where((schedules.c.next_at <= tx.now) | schedules.c.job.is_not(None))
    return [_schedule(row) for row in tx.all(query)]


def _schedule(row: AnyRow) -> Schedule:
    return Schedule(**row._mapping, suite=ScheduledSuite.model_validate_json(row.body))


def get(tx: Transaction, typed_id: str) -> Schedule:
    return _schedule(by_id(tx, select(schedules), schedules, typed_id, "schedule list"))


def remove(tx: Transaction, schedule: Schedule) -> None:
    tx.run(schedules.delete().where(schedules.c.id == schedule.id))


def move_on(tx: Transaction, seen: Schedule, alarm: str | None = None, **changes: object) -> None:
    """Unless another server already has. An `alarm` makes its news an event."""
    as_seen = schedules.c.id == seen.id, schedules.c.next_at == seen.next_at, schedules.c.job == seen.job
    if tx.run(schedules.update().where(*as_seen).values(changes)).rowcount and alarm:
        data = {"schedule": seen.id, "machine": seen.suite.machine, "member": seen.member, "news": changes["news"]}
        events.emit(tx, [Event(kind=f"schedule.{alarm}", data=data)])
