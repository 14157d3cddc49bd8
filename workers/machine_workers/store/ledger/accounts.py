"""The team, each member and each job have an account, with running totals and limits."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

from sqlalchemy import select

from machine_core.records.base import Record
from machine_core.records.faults import ReasonCode
from machine_core.records.money import MAX_AMOUNT, Nanos, format_money
from machine_core.records.savings import Saving
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import accounts

Period = Literal["total", "day", "month"]
PERIODS: tuple[Period, ...] = get_args(Period)
TEAM = "team"
NEARLY_SPENT = 0.8
CONTENDED_SECONDS = 0.5

_BY_SCOPE = select(accounts).where(one_of(accounts.c.scope, "scopes"))


def job_scope(job: str) -> str:
    return f"job:{job}"


def member_scope(member: str) -> str:
    return f"member:{member}"


def scopes_above(member: str, lineage: str) -> list[str]:
    """Give every account that a call is charged to."""
    return [*map(job_scope, lineage.split()), member_scope(member), TEAM]


class Balance(Record):
    """These amounts are in nanodollars. Days and months are UTC's."""

    scope: str
    period: Period
    limit: Nanos | None
    spent: Nanos
    reserved: Nanos
    left: Nanos | None
    estimated: Nanos = 0  # This part of `spent` is still only an estimate. Only the list of budgets works it out.


@dataclass
class Account:
    scope: str
    reserved: Nanos = 0
    in_batches: Nanos = 0  # Batches hold this part of `reserved`, perhaps for a day.
    spent: Nanos = 0
    day: str = ""
    spent_day: Nanos = 0
    month: str = ""
    spent_month: Nanos = 0
    limit_total: Nanos | None = None
    limit_day: Nanos | None = None
    limit_month: Nanos | None = None
    contended_until: float = 0  # a trial under way is waiting for room, so no new one should start
    waits_for: str | None = None  # Until then, this says why.
    overrun: Nanos = 0  # of a job or a session: the most by which a call has cost more than its worst case
    is_session: bool = False
    saved: str | None = None  # This is JSON.

    def turn_calendar(self, now: float) -> None:
        today = _day(now)
        if today > self.day:
            self.day, self.spent_day = today, 0
        if today[:7] > self.month:
            self.month, self.spent_month = today[:7], 0

    def spend(self, amount: Nanos, at: float) -> None:
        """`at` is when the call was first charged: taking back yesterday's estimate leaves no more for today."""
        day = _day(at)
        self.spent += amount
        self.spent_day += amount if day >= self.day else 0
        self.spent_month += amount if day[:7] >= self.month else 0

    @property
    def savings(self) -> dict[Saving, Nanos]:
        return dict(json.loads(self.saved or "{}"))

    def add_saving(self, how: Saving, amount: Nanos) -> None:
        savings = self.savings
        self.saved = json.dumps({**savings, how: savings.get(how, 0) + amount})

    def _limits(self) -> dict[Period, tuple[Nanos | None, Nanos]]:
        return {
            "total": (self.limit_total, self.spent),
            "day": (self.limit_day, self.spent_day),
            "month": (self.limit_month, self.spent_month),
        }

    @property
    def unspent(self) -> Nanos | None:
        """This is what is left under its tightest limit, or None if it has no limit."""
        if self.limit_day is None and self.limit_month is None:  # This is asked a dozen times for each call.
            return None if self.limit_total is None else self.limit_total - self.spent
        return min(limit - spent for limit, spent in self._limits().values() if limit is not None)

    @property
    def left(self) -> Nanos | None:
        return None if self.unspent is None else max(0, self.unspent - self.reserved)

    def has_room(self, amount: Nanos) -> bool:
        """At most half of what is unspent is held, so a crash cannot burn a budget. One call may always go."""
        if (unspent := self.unspent) is None:
            return True
        free, held = unspent - self.in_batches, self.reserved - self.in_batches
        return (held + amount) * 2 <= free or (held == 0 and amount <= free)

    def has_room_in_batch(self, amount: Nanos) -> bool:
        """No crash loses a batch, so it may hold all of its job's budget. Of a shared one, it leaves half to others."""
        if (unspent := self.unspent) is None:
            return True
        is_fair = not (self.is_shared and self.in_batches) or (self.in_batches + amount) * 2 <= unspent
        return is_fair and self.reserved + amount <= unspent

    def make_wait(self, reason: str, now: float) -> None:
        self.contended_until, self.waits_for = now + CONTENDED_SECONDS, reason

    def why_calls_wait(self, now: float) -> str | None:
        return self.waits_for if self.contended_until > now else None

    def nearly_spent(self) -> set[Period]:
        limits = self._limits().items()
        return {period for period, (limit, spent) in limits if limit is not None and spent >= NEARLY_SPENT * limit}

    def has_renewed_since(self, at: float) -> bool:
        """Say whether a day or a month that it limits has begun."""
        then = _day(at)
        return (self.limit_day is not None and then < self.day) or (
            self.limit_month is not None and then[:7] < self.month
        )

    def balance(self, period: Period) -> Balance:
        limit, spent = self._limits()[period]
        left = None if limit is None else max(0, limit - spent - self.reserved)
        return Balance(scope=self.scope, period=period, limit=limit, spent=spent, reserved=self.reserved, left=left)

    @property
    def owner(self) -> str:
        kind, _, name = self.scope.partition(":")
        return {"job": "the session" if self.is_session else "the job", "member": name}.get(kind, "the team")

    @property
    def is_shared(self) -> bool:
        """Only an admin can raise its limit. That of a job or a session is set by --budget."""
        return not self.scope.startswith(job_scope(""))

    @property
    def reason_code(self) -> ReasonCode:
        return "shared_budget" if self.is_shared else "job_budget"

    @property
    def allowance(self) -> Nanos:
        """Each further call reserves this on top of its worst case."""
        return min(2 * self.overrun, MAX_AMOUNT)

    @property
    def what_is_left(self) -> str:
        return f"the {format_money(max(self.unspent or 0, 0))} left in {self.owner}'s budget"

    def explain_turns(self, amount: Nanos, payer: "Account") -> str:
        others = self.reserved - payer.reserved
        return (
            f"calls take turns, since each reserves {format_money(amount)} and those in flight may hold half of "
            f"{self.what_is_left}" + (f". Other jobs' calls hold {format_money(others)}" if others else "")
        )

    def explain_shortfall(self, amount: Nanos) -> str:
        limited = (
            (limit - spent, limit, period) for period, (limit, spent) in self._limits().items() if limit is not None
        )
        unspent, limit, period = min(limited)
        per = "" if period == "total" else f" a {period}"
        own_remedy = f"{'Start again' if self.is_session else 'Resume it'} with a larger --budget"
        remedy = "An admin can `machine budget set` it" if self.is_shared else own_remedy
        return (
            f"The next call may cost up to {format_money(amount)}, and {self.owner}'s budget of "
            f"{format_money(limit)}{per} has {format_money(max(unspent, 0))} left. {remedy}."
        )

    def explain_overrun(self) -> str:
        return (
            f"The provider bills past the output cap: a call cost {format_money(self.overrun)} more than its worst "
            f"case, so each now reserves {format_money(self.allowance)} more."
        )


@lru_cache(maxsize=8)  # All the calls of a transaction have the same time.
def _day(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


def load(tx: Transaction, scopes: Iterable[str]) -> dict[str, Account]:
    found = {scope: Account(scope) for scope in scopes}
    if found:
        found |= {row.scope: Account(**row._mapping) for row in tx.all(_BY_SCOPE, scopes=list(found))}
    for account in found.values():
        account.turn_calendar(tx.now)
    return found


def tightest_of(above: Iterable[Account]) -> Account | None:
    """Find the account that has the least left, if any has a limit."""
    return min((one for one in above if one.unspent is not None), key=lambda one: one.unspent or 0, default=None)


def above_a_new_job(tx: Transaction, member: str, budget: Nanos | None) -> list[Account]:
    return [*load(tx, scopes_above(member, "")).values(), Account(job_scope("new"), limit_total=budget)]


def save(tx: Transaction, changed: Iterable[Account]) -> None:
    tx.upsert(accounts, [vars(account) for account in changed], "scope")


def set_limit(tx: Transaction, scope: str, period: Period, limit: Nanos | None) -> Account:
    account = load(tx, [scope])[scope]
    setattr(account, f"limit_{period}", limit)
    save(tx, [account])
    return account


def shared_balances(tx: Transaction) -> list[Balance]:
    """List the team's balances, then each member's: the total, and each period that has a limit."""
    of_members = (
        select(accounts.c.scope).where(accounts.c.scope.startswith(member_scope(""))).order_by(accounts.c.scope)
    )
    found = load(tx, [TEAM, *tx.run(of_members).scalars()])
    balances = (account.balance(period) for account in found.values() for period in PERIODS)
    return [balance for balance in balances if balance.limit is not None or balance.period == "total"]
