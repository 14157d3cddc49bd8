"""These queries read the ledger."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import Field
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Table,
    TextClause,
    case,
    cast,
    exists,
    func,
    literal_column,
    select,
    true,
)

from machine_core.models.services import respelt, spellings
from machine_core.records.base import Record
from machine_core.records.money import Nanos
from machine_core.records.savings import Saving
from machine_core.records.usage import Usage
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.lookup import Page, page_of
from machine_workers.store.database.tables import BEARS_ON_ESTIMATES, ledger, reservations
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Balance, Period
from machine_workers.store.ledger.ledger import EntryKind

Dimension = Literal["member", "job", "machine", "model", "purpose"]

_ID_LENGTH = 16

_OTHER = ledger.alias("other")
_FIRST_AT = select(func.min(_OTHER.c.at)).where(_OTHER.c.call == ledger.c.call).correlate(ledger).scalar_subquery()
_WAS_REVERSED = ledger.c.call.in_(select(_OTHER.c.call).where(_OTHER.c.kind == "reversal"))
# Budgets count a correction, a reversal or a late charge from its call's first entry, so every total must too.
COUNTS_AT = case(((ledger.c.kind == "correction") | _WAS_REVERSED, _FIRST_AT), else_=ledger.c.at)

_BEFORE_IT = (
    select(case((_OTHER.c.kind == "estimate", _OTHER.c.amount), else_=0))
    .where(_OTHER.c.call == ledger.c.call, _OTHER.c.id < ledger.c.id)
    .order_by(_OTHER.c.id.desc())
    .limit(1)
    .correlate(ledger)
)
_SETTLES_AN_ESTIMATE = ledger.c.kind.in_(("reversal", "correction"))
# What an entry adds to the money that is only estimated. An estimate stands until the next entry of its call.
_ESTIMATED = case(
    (ledger.c.kind == "estimate", ledger.c.amount), (_SETTLES_AN_ESTIMATE, -_BEFORE_IT.scalar_subquery()), else_=0
)

HOUR = 3600


class LedgerEntry(Record):
    id: int
    at: float = Field(description="When it was entered.")
    counts_at: float = Field(description="When its call was first charged. Budgets and totals count it then.")
    kind: EntryKind
    amount: Nanos
    call: str
    member: str
    job: str | None
    machine: str
    model: str
    purpose: str
    usage: Usage | None
    note: str | None
    saved: Nanos = 0
    saved_by: Saving | None = None


class Spending(Record):
    """These amounts are in nanodollars."""

    name: str
    calls: int = 0
    spent: Nanos = 0
    estimated: Nanos = Field(0, description="The part of `spent` that is still only an estimate.")
    saved: dict[Saving, Nanos] = Field(default_factory=dict, description="What did not have to be paid, and why.")
    reserved: Nanos = 0
    left: Nanos | None = Field(None, description="For a member or a job that has a limit.")


def _matching(table: Table, member: str | None, job: str | None) -> ColumnElement[bool]:
    of_member = table.c.member == member if member else true()
    return of_member & (table.c.lineage.contains(job, autoescape=True) if job else true())


def _since(start: float) -> ColumnElement[bool]:
    """No entry counts later than it was made, so the quick test of `at` rules out most rows."""
    return (ledger.c.at >= start) & (start <= COUNTS_AT) if start else true()


def _still_estimated() -> ColumnElement[bool]:
    later = ledger.alias("later")
    superseded = exists().where(later.c.call == ledger.c.call, later.c.id > ledger.c.id)
    return (ledger.c.kind == "estimate") & ~superseded


def entries(
    tx: Transaction,
    *,
    member: str | None,
    job: str | None,
    before: int | None,
    limit: int,
    estimates: bool = False,
    model: str | None = None,
    during: tuple[float, float] | None = None,
) -> Page[LedgerEntry]:
    query = select(ledger, COUNTS_AT.label("counts_at")).where(_matching(ledger, member, job))
    query = query.order_by(ledger.c.id.desc()).limit(limit + 1)
    if model:
        query = query.where(ledger.c.model.in_(spellings(model)))
    if during:
        query = query.where(_since(during[0]), during[1] > COUNTS_AT)
    if before is not None:
        query = query.where(ledger.c.id < before)
    return page_of(tx.all(query.where(_still_estimated()) if estimates else query), limit, _entry, "id")


def standing_estimates(tx: Transaction, job: str) -> Sequence[AnyRow]:
    return tx.all(select(ledger).where(_matching(ledger, None, job), _still_estimated()).order_by(ledger.c.id))


def _entry(row: AnyRow) -> LedgerEntry:
    usage = None if row.input is None else Usage(**row._mapping)
    return LedgerEntry(
        **{**row._mapping, "model": respelt(row.model)}, job=row.lineage[-_ID_LENGTH:] or None, usage=usage
    )


def totals(
    tx: Transaction, by: Dimension, *, member: str | None = None, job: str | None = None, since: float = 0
) -> list[Spending]:
    """List the largest first. A job's total includes its children's."""

    def name(table: Table) -> Any:
        root_job = func.substr(table.c.lineage, literal_column("1"), literal_column(str(_ID_LENGTH)))
        return (root_job if by == "job" else table.c[by]).label("name")

    spent = select(
        name(ledger),
        ledger.c.saved_by,
        func.sum(ledger.c.saved),
        func.count(case((ledger.c.kind != "saving", ledger.c.call)).distinct()),
        func.sum(ledger.c.amount),
        func.sum(_ESTIMATED),
    ).where(_matching(ledger, member, job), _since(since))
    held = select(name(reservations), func.sum(reservations.c.amount)).where(_matching(reservations, member, job))

    sums, savings = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[Saving]](Counter)
    spelt = respelt if by == "model" else str
    for group, how, saved, calls, amount, estimated in tx.all(spent.group_by("name", ledger.c.saved_by)):
        savings[spelt(group)].update({how: int(saved)} if saved else {})
        sums[spelt(group)].update(calls=calls, spent=int(amount), estimated=int(estimated))
    for group, amount in tx.all(held.group_by("name")):
        sums[spelt(group)].update(reserved=int(amount))
    found = {group: Spending(name=group, saved=savings[group], **figures) for group, figures in sums.items()}
    if scope_of := {"member": accounts.member_scope, "job": accounts.job_scope}.get(by):
        books = accounts.load(tx, map(scope_of, found))
        found = {group: one.model_copy(update={"left": books[scope_of(group)].left}) for group, one in found.items()}
    return sorted(found.values(), key=lambda spending: (-spending.spent, spending.name))


class Heading(NamedTuple):
    hour: int  # since the epoch
    member: str
    machine: str
    model: str
    purpose: str


@dataclass
class Sums:
    spent: Counter[Heading] = field(default_factory=Counter)
    estimated: Counter[Heading] = field(default_factory=Counter)
    saved: Counter[tuple[Heading, Saving]] = field(default_factory=Counter)

    def where(self, is_wanted: Callable[[Heading], bool]) -> "Sums":
        wanted = set(filter(is_wanted, self.spent))
        return Sums(
            Counter({heading: amount for heading, amount in self.spent.items() if heading in wanted}),
            Counter({heading: amount for heading, amount in self.estimated.items() if heading in wanted}),
            Counter({key: amount for key, amount in self.saved.items() if key[0] in wanted}),
        )

    def by(self, name_of: Callable[[Heading], str]) -> list[Spending]:
        """List the largest first."""
        spent, estimated, saved = Counter[str](), Counter[str](), defaultdict[str, Counter[Saving]](Counter)
        for heading, amount in self.spent.items():
            spent[name_of(heading)] += amount
        for heading, amount in self.estimated.items():
            estimated[name_of(heading)] += amount
        for (heading, how), amount in self.saved.items():
            saved[name_of(heading)][how] += amount
        return [
            Spending(name=name, spent=amount, estimated=estimated[name], saved=saved[name])
            for name, amount in spent.most_common()
        ]

    @property
    def total(self) -> Spending:
        return next(iter(self.by(lambda _: "")), Spending(name=""))

    def estimated_in(self, scope: str, period: Period, now: float) -> Nanos:
        """Sum the estimates that the team's or a member's budget counts for its present period."""
        today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        start = {"total": 0, "day": today.timestamp(), "month": today.replace(day=1).timestamp()}[period]
        return sum(
            amount
            for heading, amount in self.estimated.items()
            if heading.hour * HOUR >= start and scope in (accounts.TEAM, accounts.member_scope(heading.member))
        )


class Tally:
    """This sums the ledger by the hour. Entries never change and are numbered as they commit, so each is read once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sums = Sums()
        self._counted = 0
        self._counting = threading.Lock()

    def sums(self) -> Sums:
        with self._counting, self._database.read() as tx:
            latest = tx.run(select(func.max(ledger.c.id))).scalar() or 0
            more = _by_heading(tx, ledger.c.id.between(self._counted + 1, latest))
            self._sums.spent.update(more.spent)
            self._sums.estimated.update(more.estimated)
            self._sums.saved.update(more.saved)
            self._counted = latest
            return Sums(self._sums.spent.copy(), self._sums.estimated.copy(), self._sums.saved.copy())


def of_job(tx: Transaction, job: str) -> Sums:
    """This counts its children too. Jobs are too many to keep a tally of each."""
    return _by_heading(tx, ledger.c.lineage.contains(job, autoescape=True))


def balances(tx: Transaction) -> list[Balance]:
    """List the team's and each member's, with the part of each that is only estimated."""
    sums = _by_heading(tx, BEARS_ON_ESTIMATES)
    return [
        one.model_copy(update={"estimated": sums.estimated_in(one.scope, one.period, tx.now)})
        for one in accounts.shared_balances(tx)
    ]


def _by_heading(tx: Transaction, wanted: ColumnElement[bool] | TextClause) -> Sums:
    hour = cast(func.floor(COUNTS_AT / literal_column(str(HOUR))), BigInteger).label("hour")
    names = ledger.c[(*Heading._fields[1:], "saved_by")]
    query = select(hour, *names, func.sum(ledger.c.amount), func.sum(_ESTIMATED), func.sum(ledger.c.saved))
    sums = Sums()
    for *first, model, purpose, how, spent, estimated, saved in tx.all(query.where(wanted).group_by("hour", *names)):
        heading = Heading._make((*first, respelt(model), purpose))
        sums.spent[heading] += int(spent)
        if estimated:
            sums.estimated[heading] += int(estimated)
        if how:
            sums.saved[heading, how] += int(saved)
    return sums
