import calendar
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import get_args

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from machine_core.records.base import new_id
from machine_core.records.errors import Conflict
from machine_core.records.usage import Usage
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import reservations
from machine_workers.store.database.writer import Writer
from machine_workers.store.ledger import accounts, ledger, spending
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement

USED = Usage(input=1, output=1)
DAY = 86_400


def abandon_all(tx):
    ledger.charge_what_is_open(tx, tasks=[], calls=tx.run(select(reservations.c.call)).scalars().all())


def call(member="ada", lineage=""):
    return Call(new_id(), member, lineage, "m", "openai:m", "agent")


def team(tx):
    return accounts.load(tx, ["team"])["team"]


def entries(tx):
    return [(row.kind, row.amount) for row in tx.all(select(tables.ledger).order_by(tables.ledger.c.id))]


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_events_overspends_or_unbalances_the_ledger(database, seed):
    rng = random.Random(seed)
    limits = {"team": 4000, "member:ada": 2500, "job:a": 1500, "job:b": 900}
    payers = [("ada", "a"), ("ada", "a child"), ("ben", "b"), ("ben", ""), ("ada", "")]
    in_flight, settled, really_spent, refusals = [], [], dict.fromkeys(limits, 0), set()

    with database.write() as tx:
        for scope, limit in limits.items():
            accounts.set_limit(tx, scope, "total", limit)
        for _ in range(80):
            wanted = [Reservation(call(*rng.choice(payers)), rng.randint(1, 200)) for _ in range(rng.randint(1, 6))]
            answers = ledger.reserve(tx, wanted)
            granted = [reservation for reservation, refusal in zip(wanted, answers, strict=True) if not refusal]
            refusals |= {refusal.kind for refusal in answers if refusal}
            if granted and rng.random() < 0.2:  # the same batch again, as after a lost connection
                assert not any(ledger.reserve(tx, granted))
            in_flight += granted
            batched = [("batch", Reservation(call(*rng.choice(payers)), rng.randint(1, 50))) for _ in range(3)]
            in_flight += [one for _, one in batched[: ledger.reserve_for_batches(tx, batched)[0]]]
            if rng.random() < 0.1:  # every worker dies, though their replies may still come in
                abandon_all(tx)

            rng.shuffle(in_flight)
            ending = [in_flight.pop() for _ in range(rng.randint(0, len(in_flight)))]
            batch = [Settlement(one.call, rng.randint(0, one.amount), USED) for one in ending]
            ledger.settle(tx, batch + rng.sample(settled, min(len(settled), 1)))
            settled += batch

            balances = accounts.load(tx, limits)
            for scope, limit in limits.items():
                really_spent[scope] += sum(one.cost for one in batch if scope in one.call.scopes)
                assert really_spent[scope] <= balances[scope].spent <= limit - balances[scope].reserved
            assert balances["team"].spent == sum(amount for _, amount in entries(tx))
            held = select(func.coalesce(func.sum(reservations.c.amount), 0))
            assert balances["team"].reserved == tx.run(held).scalar()
            assert balances["team"].in_batches == tx.run(held.where(reservations.c.batch.is_not(None))).scalar()

        ledger.settle(tx, [Settlement(one.call, 0) for one in in_flight])
        assert {scope: account.spent for scope, account in accounts.load(tx, limits).items()} == really_spent
    assert refusals == {"no_room", "out_of_budget"}


def test_reservations_hold_at_most_half_but_one_call_may_always_go(database):
    with database.write() as tx:
        accounts.set_limit(tx, "team", "total", 100)
        kinds = [
            refusal and refusal.kind for refusal in ledger.reserve(tx, [Reservation(call(), 20) for _ in range(3)])
        ]
        assert kinds == [None, None, "no_room"]
        abandon_all(tx)
        large, too_large = ledger.reserve(tx, [Reservation(call(), 60), Reservation(call(), 61)])
        assert (large, too_large.kind) == (None, "out_of_budget")


def test_a_waiting_call_closes_a_shared_budget_only_if_its_own_job_has_no_call_in_flight(database):
    with database.write() as tx:
        accounts.set_limit(tx, "team", "total", 100)
        ledger.reserve(tx, [Reservation(call(lineage="a"), 40) for _ in range(2)])
        assert team(tx).why_calls_wait(tx.now) is None
        ledger.reserve(tx, [Reservation(call(lineage="b"), 40)])
        assert "another job's call is waiting" in team(tx).why_calls_wait(tx.now)
        assert "Other jobs' calls hold" in accounts.load(tx, ["job:b"])["job:b"].why_calls_wait(tx.now)


def test_many_threads_of_two_processes_cannot_overspend(database):
    def spend(writer):
        while True:
            reservation = Reservation(call(), 10)
            refusal = writer.call(ledger.reserve, reservation)
            if refusal and refusal.kind == "out_of_budget":
                return
            if not refusal:
                writer.call(ledger.settle, Settlement(reservation.call, 10))

    with database.write() as tx:
        accounts.set_limit(tx, "team", "day", 1005)
    with closing(Writer(database)) as one, closing(Writer(database)) as other, ThreadPoolExecutor(32) as pool:
        list(pool.map(spend, [one, other] * 16))
    with database.read() as tx:
        assert (team(tx).spent, team(tx).reserved) == (1000, 0)


def test_a_late_real_cost_reverses_the_estimate_and_any_correction(database):
    made = call()
    with database.write() as tx:
        ledger.reserve(tx, [Reservation(made, 100)])
        abandon_all(tx)
        assert spending.totals(tx, "member")[0].estimated == 100
        ledger.correct(tx, 1, 40, "from the invoice")
        ledger.settle(tx, [Settlement(made, 30, USED)])
        assert entries(tx) == [("estimate", 100), ("correction", -60), ("reversal", -40), ("charge", 30)]
        (total,) = spending.totals(tx, "member")
        assert (total.calls, total.spent, total.estimated, team(tx).spent) == (1, 30, 0, 30)
        with pytest.raises(Conflict):
            ledger.correct(tx, 1, 0, "")


def test_an_unpriced_call_is_refused_under_any_limit(database):
    with database.write() as tx:
        assert ledger.reserve(tx, [Reservation(call(), None)]) == [None]
        accounts.set_limit(tx, "member:ada", "month", 10**12)
        assert "no known price" in ledger.reserve(tx, [Reservation(call(), None)])[0].reason


@pytest.mark.parametrize("change", [tables.ledger.delete(), tables.ledger.update().values(amount=0)])
def test_the_database_itself_refuses_to_change_an_entry(database, change):
    with database.write() as tx:
        ledger.reserve(tx, [Reservation(call(), 1)])
        abandon_all(tx)
    with pytest.raises(DBAPIError, match="append-only"), database.write() as tx:
        tx.run(change)


def test_days_and_months_start_afresh_and_yesterday_s_refund_stays_yesterday_s():
    def noon(month, day):
        return calendar.timegm((2026, month, day, 12, 0, 0))

    account = Account("team", limit_day=10, limit_month=15)
    account.turn_calendar(noon(1, 30))
    account.spend(10, noon(1, 30))
    assert account.unspent == 0
    account.turn_calendar(noon(1, 31))
    assert account.unspent == 5
    account.spend(-8, noon(1, 30))
    assert (account.unspent, account.spent_day, account.spent_month) == (10, 0, 2)
    account.turn_calendar(noon(2, 1))
    assert (account.spent, account.spent_month) == (2, 0)


@pytest.fixture
def writing_at(database, monkeypatch):
    @contextmanager
    def writing_at(moment):
        with monkeypatch.context() as patch, database.write() as tx:
            patch.setattr(Transaction, "now", moment)
            yield tx

    return writing_at


@pytest.mark.parametrize("seed", range(2))
def test_totals_of_any_period_and_grouping_agree_with_the_budgets(database, writing_at, seed):
    rng, now = random.Random(seed), calendar.timegm((2026, 1, 27, 0, 0, 0))
    running, jobs = spending.Tally(database), ["a" * 16, "b" * 16]
    made_at, costs, estimated = {}, {}, []

    def really_spent(start):
        return sum(cost for one, cost in costs.items() if made_at[one] >= start)

    for _ in range(30):
        now += rng.choice([60, 5 * 3600, DAY])
        with writing_at(now) as tx:
            for is_lost in (False, True):
                new = call(rng.choice(["ada", "ben"]), rng.choice(jobs))
                made_at[new], costs[new] = now, rng.randint(1, 100)
                ledger.reserve(tx, [Reservation(new, costs[new])])
                ledger.settle(tx, [Settlement(new, costs[new], estimated=is_lost)])
            estimated.append(new)

            old, real = rng.choice(estimated), rng.randint(0, 150)
            match rng.choice(["correction", "late charge", "job's correction"]):
                case "correction":
                    first = select(func.min(tables.ledger.c.id)).where(tables.ledger.c.call == old.call)
                    ledger.correct(tx, tx.run(first).scalar_one(), real, "")
                    costs[old] = real
                case "late charge":
                    ledger.settle(tx, [Settlement(old, real, USED)])
                    costs[old] = real
                    estimated.remove(old)
                case _:
                    standing = spending.standing_estimates(tx, old.lineage)
                    ledger.correct_all(tx, standing, 2 * sum(row.amount for row in standing), "")
                    costs |= {Call.in_row(row): 2 * row.amount for row in standing}

            today = now - now % DAY
            starts = {"total": 0, "day": today, "month": calendar.timegm((*time.gmtime(now)[:2], 1, 0, 0, 0))}
            for period, start in starts.items():
                budget = team(tx).balance(period).spent
                totals = spending.totals(tx, rng.choice(get_args(spending.Dimension)), since=start)
                listed = spending.entries(tx, member=None, job=None, before=None, limit=999, during=(start, now + 1))
                assert budget == really_spent(start) == sum(total.spent for total in totals)
                assert budget == sum(entry.amount for entry in listed.items)
                adas = accounts.load(tx, ["member:ada"])["member:ada"].balance(period).spent
                assert adas == sum(total.spent for total in spending.totals(tx, "model", member="ada", since=start))
            of_jobs = [item for job in jobs for item in spending.of_job(tx, job).spent.items()]

        by_hour = Counter()
        for one, cost in costs.items():
            by_hour[made_at[one] // spending.HOUR, one.member] += cost
        for sums in (running.sums().spent.items(), of_jobs):
            shown = Counter()
            for heading, amount in sums:
                shown[heading.hour, heading.member] += amount
            assert shown == by_hour
    assert time.gmtime(now).tm_mon == 2


def test_the_command_books_a_correction_with_last_month_s_estimate(project, database, writing_at):
    project.env["MACHINE_DATABASE_URL"] = database.url
    with writing_at(time.time() - 40 * DAY) as tx:
        ledger.reserve(tx, [Reservation(call(), 5 * 10**9)])
        abandon_all(tx)
    correction = project.json("budget", "correct", 1, 2)
    estimate = project.json("ledger", "--entries")[-1]
    assert estimate["at"] == correction["counts_at"] < correction["at"]
    assert project.json("ledger", "--since", "30d")["totals"] == []
    assert project.json("ledger", "--since", "30d", "--entries") == []
    assert project.json("ledger", "--since", "50d")["totals"][0]["spent_usd"] == 2
