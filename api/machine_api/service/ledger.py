"""These operations set budgets, and say where the money went."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.records.base import Record
from machine_core.records.errors import Conflict
from machine_core.records.money import Amount, Nanos
from machine_workers.store.database.lookup import Cursor, Page, PageSize, offset_page
from machine_workers.store.ledger import accounts, ledger, spending
from machine_workers.store.ledger.accounts import Balance, Period
from machine_workers.store.ledger.spending import Dimension, LedgerEntry, Spending
from machine_workers.store.scheduling import budget_pauses, sessions
from machine_workers.store.team import members


class Budget(Record):
    member: str | None = Field(None, description="Null for the whole team.")
    period: Period = "total"
    limit: Amount | None = Field(description="In nanodollars. Null removes the limit.")


class Correction(Record):
    entry: int = Field(ge=0, lt=2**62, description="The estimate to correct.")
    real_cost: Amount
    note: str = Field("", max_length=1000)


class JobCorrection(Record):
    job: str = Field(max_length=64, description="Or a session.")
    real_cost: Amount = Field(description="Of all its estimated calls together.")
    note: str = Field("", max_length=1000)


class Corrected(Record):
    entries: int
    estimated: Nanos
    real_cost: Amount


class Ledger(Resource):
    @endpoint("GET", "/budgets", "viewer")
    def budgets(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[Balance]:
        """Give what is spent, reserved and left, for the team and for each member."""
        with self.backend.database.read() as tx:
            return offset_page(spending.balances(tx), cursor, limit)

    @endpoint("PUT", "/budgets", "admin")
    def set_budget(self, budget: Budget) -> Balance:
        """Limit what the team or a member may spend, in total or per day or month (UTC). Paused jobs go on."""
        with self.backend.database.write() as tx:
            if budget.member not in (None, members.OWNER):
                members.get(tx, budget.member or "")
            scope = accounts.member_scope(budget.member) if budget.member else accounts.TEAM
            before = accounts.load(tx, [scope])[scope].unspent
            account = accounts.set_limit(tx, scope, budget.period, budget.limit)
            if before is not None and (account.unspent is None or account.unspent > before):
                budget_pauses.resume(tx, budget_pauses.under(tx, scope))
            return account.balance(budget.period)

    @endpoint("GET", "/ledger/totals", "viewer")
    def totals(
        self,
        by: Dimension = "member",
        member: str | None = None,
        job: str | None = None,
        since: Annotated[float, Field(ge=0, le=2**35, description="Seconds since the epoch.")] = 0,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> Page[Spending]:
        """List spending by member, job, machine, model or purpose, largest first."""
        with self.backend.database.read() as tx:
            job = job and sessions.job_or_session(tx, job)
            return offset_page(spending.totals(tx, by, member=member, job=job, since=since), cursor, limit)

    @endpoint("GET", "/ledger/entries", "viewer")
    def entries(
        self,
        member: str | None = None,
        job: str | None = None,
        estimates: bool = False,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> Page[LedgerEntry]:
        """List the entries, newest first. `estimates` keeps those whose real cost is still unknown."""
        with self.backend.database.read() as tx:
            job = job and sessions.job_or_session(tx, job)
            return spending.entries(tx, member=member, job=job, estimates=estimates, before=cursor, limit=limit)

    @endpoint("POST", "/ledger/corrections", "admin", repeatable=False)
    def correct(self, correction: Correction) -> LedgerEntry:
        """Bring an estimate to its real cost. The estimate stays, and a new entry makes up the difference."""
        with self.backend.database.write() as tx:
            ledger.correct(tx, correction.entry, correction.real_cost, self._signed(correction.note))
            return spending.entries(tx, member=None, job=None, estimates=False, before=None, limit=1).items[0]

    @endpoint("POST", "/ledger/job-corrections", "admin", repeatable=False)
    def correct_job(self, correction: JobCorrection) -> Corrected:
        """Bring all of a job's standing estimates to one real total, each in proportion to its size."""
        with self.backend.database.write() as tx:
            estimates = spending.standing_estimates(tx, sessions.job_or_session(tx, correction.job))
            if not estimates:
                raise Conflict("That job has no estimate to correct. `machine ledger --estimates` lists them.")
            ledger.correct_all(tx, estimates, correction.real_cost, self._signed(correction.note))
        estimated = sum(row.amount for row in estimates)
        return Corrected(entries=len(estimates), estimated=estimated, real_cost=correction.real_cost)

    def _signed(self, note: str) -> str:
        return f"{self.member.name}: {note}".rstrip(": ")
