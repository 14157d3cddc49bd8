import calendar
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from machine_core.records.errors import Conflict
from machine_core.records.ids import new_id
from machine_core.records.usage import Usage
from machine_workers.store.database import tables
from machine_workers.store.database.batches import Batches
from machine_workers.store.database.tables import reservations
from machine_workers.store.ledger import accounts, ledger, spending
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement

USED = Usage(input=1, output=1)


def abandon_all(tx):
    ledger.charge_what_is_open(tx, tasks=[], calls=tx.run(select(reservations.c.call)).scalars().all())


def call(member="ada", lineage=""):
    return Call(new_id(), member, lineage, "m", "openai/m", "agent")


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
            assert balances["team"].reserved == (tx.run(select(func.sum(tables.reservations.c.amount))).scalar() or 0)

        ledger.settle(tx, [Settlement(one.call, 0) for one in in_flight])
        assert {scope: account.spent for scope, account in accounts.load(tx, limits).items()} == really_spent
    assert refusals == {"wait", "out_of_budget"}


def test_reservations_hold_at_most_half_but_one_call_may_always_go(database):
    with database.write() as tx:
        accounts.set_limit(tx, "team", "total", 100)
        kinds = [
            refusal and refusal.kind for refusal in ledger.reserve(tx, [Reservation(call(), 20) for _ in range(3)])
        ]
        assert kinds == [None, None, "wait"]
        abandon_all(tx)
        large, too_large = ledger.reserve(tx, [Reservation(call(), 60), Reservation(call(), 61)])
        assert (large, too_large.kind) == (None, "out_of_budget")


def test_many_threads_of_two_processes_cannot_overspend(database):
    def spend(batches):
        while True:
            reservation = Reservation(call(), 10)
            refusal = batches.call(ledger.reserve, reservation)
            if refusal and refusal.kind == "out_of_budget":
                return
            if not refusal:
                batches.call(ledger.settle, Settlement(reservation.call, 10))

    with database.write() as tx:
        accounts.set_limit(tx, "team", "day", 1005)
    with closing(Batches(database)) as one, closing(Batches(database)) as other, ThreadPoolExecutor(32) as pool:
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
