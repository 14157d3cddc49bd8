"""A call begins when its budgets, the runs ahead of it and its rate limits all allow. One transaction asks them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from machine_core.records.money import Nanos
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import tasks
from machine_workers.store.ledger import accounts, ledger
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.ledger.ledger import Reservation, ReservationRefusal, Settlement
from machine_workers.store.scheduling import pacing
from machine_workers.store.scheduling.turns import Turns


@dataclass(frozen=True)
class EndedCall:
    settlement: Settlement
    tokens: int
    is_answered: bool
    pause: float | None  # The provider answered 429, and wants so many seconds.
    task: int | None
    task_spent: Nanos  # This is the cost of all the task's replies so far.


def begin(tx: Transaction, wanted: Sequence[Reservation]) -> list[ReservationRefusal | None]:
    turns, needs = Turns(tx), cache(partial(pacing.needs, tx))

    def objection(reservation: Reservation, task: AnyRow | None, above: list[Account]) -> ReservationRefusal | None:
        payer = above[0]
        if task and reservation.amount and (tightest := accounts.tightest_of(above)):
            unspent = tightest.unspent or 0
            if pacing.is_short(payer.spent, unspent) and needs(task.root).get(task.id, 0) > unspent:
                reason = f"the runs that are furthest along go first, since {tightest.what_is_left} may not pay for all"
                payer.make_wait(reason, tx.now)
                return ReservationRefusal("behind_others")
        return None if reservation.tokens is None else turns.take(reservation.call, reservation.tokens)

    answers = ledger.reserve(tx, wanted, objection)
    turns.save()
    return answers


def end(tx: Transaction, ended: Sequence[EndedCall]) -> list[None]:
    turns = Turns(tx)
    turns.count_tokens({one.settlement.call: one.tokens for one in ended})
    for model in {one.settlement.call.model for one in ended}:
        own = [one for one in ended if one.settlement.call.model == model]
        turns.learn(model, sum(one.is_answered for one in own), [one.pause for one in own if one.pause is not None])
    tx.update(tasks, [{"id": one.task, "spent": one.task_spent} for one in ended if one.task and one.task_spent])
    return ledger.settle(tx, [one.settlement for one in ended])
