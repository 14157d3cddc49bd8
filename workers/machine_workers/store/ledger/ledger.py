"""This reserves and settles, which keeps a budget from being overspent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import select

from machine_core.models.registry import ENDPOINT
from machine_core.records.errors import Conflict, NotFound
from machine_core.records.faults import ReasonCode
from machine_core.records.money import Nanos
from machine_core.records.savings import Saving
from machine_core.records.usage import Usage
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import Fence, still_held
from machine_workers.store.database.tables import ledger, reservations
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

# A `reversal` takes back an estimate once the real cost is known. A `correction` is an admin's.
# A `saving` is for calls that were never made, so its amount is 0.
EntryKind = Literal["charge", "estimate", "reversal", "correction", "saving"]

_THESE_CALLS = one_of(reservations.c.call, "calls")
_OPEN = select(reservations.c.call).where(_THESE_CALLS)
_CLOSE = reservations.delete().where(_THESE_CALLS).returning(*reservations.c["call", "amount", "batch"])
_LEFT_OPEN = select(reservations).where(one_of(reservations.c.task, "tasks") | _THESE_CALLS)
_NO_TOKENS = dict.fromkeys(Usage.model_fields)


@dataclass(frozen=True)
class Call:
    """This says who pays for a call, and what it is for."""

    call: str
    member: str
    lineage: str
    machine: str
    model: str
    purpose: str

    @classmethod
    def in_row(cls, row: AnyRow) -> "Call":
        return cls(row.call, row.member, row.lineage, row.machine, row.model, row.purpose)

    @property
    def scopes(self) -> list[str]:
        return accounts.scopes_above(self.member, self.lineage)


@dataclass(frozen=True)
class Reservation:
    """It lasts while its fence holds or, for a call outside any task, for `seconds`."""

    call: Call
    amount: Nanos | None  # None where the model has no price, and 0 where it is free
    fence: Fence | None = None
    seconds: float | None = None
    tokens: int | None = None  # This is the most that it may use, if rate limits apply to it.


@dataclass(frozen=True)
class ReservationRefusal:
    kind: Literal["no_room", "behind_others", "rate_limit", "out_of_budget", "halted"]
    reason: str = ""
    code: ReasonCode = "job_budget"
    seconds: float = 0  # The provider has asked for so long a pause.


# It is given a call that the budgets have room for, with its task and its accounts. If it has none, the call goes.
Objection = Callable[[Reservation, AnyRow | None, list[Account]], ReservationRefusal | None]


@dataclass(frozen=True)
class Settlement:
    call: Call
    cost: Nanos
    usage: Usage | None = None
    estimated: bool = False
    worst_case: Nanos | None = None  # as it was worked out, where a cost above it says something of the provider
    saved: tuple[Saving, Nanos] | None = None


class _Books:
    """This holds the accounts that a batch touches, and the entries it adds."""

    def __init__(self, tx: Transaction, calls: Iterable[Call]) -> None:
        self._tx = tx
        scopes = {payer: accounts.scopes_above(*payer) for payer in {(call.member, call.lineage) for call in calls}}
        self._accounts = accounts.load(tx, set().union(*scopes.values()))
        self._above = {payer: [self._accounts[scope] for scope in own] for payer, own in scopes.items()}
        self._as_loaded = {scope: vars(account).copy() for scope, account in self._accounts.items()}
        self._entries: list[dict[str, Any]] = []
        self._known = {one.scope: one.nearly_spent() for one in self._accounts.values() if one.is_shared}

    def above(self, call: Call) -> list[Account]:
        return self._above[call.member, call.lineage]

    def payer(self, call: Call) -> Account:
        """The submitted job or the session pays. A call outside both has only its member."""
        return self.above(call)[0]

    def hold(self, call: Call, amount: Nanos, *, in_batch: bool = False) -> None:
        for account in self.above(call):
            account.reserved += amount
            account.in_batches += amount * in_batch

    def enter(
        self,
        call: Call,
        kind: EntryKind,
        amount: Nanos,
        usage: Usage | None = None,
        *,
        counts_at: float | None = None,
        note: str | None = None,
        saved: tuple[Saving, Nanos] | None = None,
    ) -> None:
        for account in self.above(call):
            account.spend(amount, counts_at or self._tx.now)
            if saved:
                account.add_saving(*saved)
        tokens = vars(usage) if usage else _NO_TOKENS
        saving = dict(zip(("saved_by", "saved"), saved or (None, 0), strict=True))
        entry = {"at": self._tx.now, "kind": kind, "amount": amount, "note": note}
        self._entries.append({**vars(call), **tokens, **saving, **entry})

    def save(self) -> None:
        accounts.save(self._tx, (one for scope, one in self._accounts.items() if vars(one) != self._as_loaded[scope]))
        self._tx.insert(ledger, self._entries)
        for scope, known in self._known.items():
            for period in self._accounts[scope].nearly_spent() - known:
                data = {"owner": self._accounts[scope].owner, **dict(self._accounts[scope].balance(period))}
                events.emit(self._tx, [Event(kind="budget.nearly_spent", data=data)])


def reserve(
    tx: Transaction, wanted: Sequence[Reservation], objection: Objection = lambda *_: None
) -> list[ReservationRefusal | None]:
    """Hold each amount against every limit above it. None means granted."""
    books = _Books(tx, (reservation.call for reservation in wanted))
    held = still_held(tx, (reservation.fence for reservation in wanted if reservation.fence))
    granted_before = set(tx.run(_OPEN, calls=[reservation.call.call for reservation in wanted]).scalars())
    opened: list[dict[str, Any]] = []

    def answer(reservation: Reservation) -> ReservationRefusal | None:
        call, fence, amount = reservation.call, reservation.fence, reservation.amount or 0
        if call.call in granted_before:
            return None
        if fence and (fence not in held or held[fence].status != "running"):
            return ReservationRefusal("halted")
        if reservation.amount != 0:
            amount += books.payer(call).allowance
            if refusal := _refusal(call, None if reservation.amount is None else amount, books, tx.now):
                return refusal
        if refusal := objection(reservation, fence and held[fence], books.above(call)):
            return refusal
        books.hold(call, amount)
        expires_at = tx.now + reservation.seconds if reservation.seconds else None
        opened.append({**vars(call), "amount": amount, "task": fence and fence.task, "expires_at": expires_at})
        return None

    answers = [answer(reservation) for reservation in wanted]
    tx.insert(reservations, opened)
    books.save()
    return answers


def reserve_for_batches(
    tx: Transaction, wanted: Sequence[tuple[str, Reservation]], *, only_ask: bool = False
) -> tuple[int, ReservationRefusal | None]:
    """Hold each amount for its batch, up to the first that does not fit. Give how many did, and why no more."""
    books = _Books(tx, (reservation.call for _, reservation in wanted))
    opened: list[dict[str, Any]] = []
    refusal = None
    for batch, reservation in wanted:
        call, amount = reservation.call, (reservation.amount or 0) + books.payer(reservation.call).allowance
        refusal = _out_of_budget(call, None if reservation.amount is None else amount, books)
        if not (refusal or all(account.has_room_in_batch(amount) for account in books.above(call))):
            refusal = ReservationRefusal("no_room")
        if refusal:
            break
        books.hold(call, amount, in_batch=True)
        opened.append({**vars(call), "amount": amount, "batch": batch})
    if not only_ask:
        tx.insert(reservations, opened)
        books.save()
    return len(opened), refusal


def _out_of_budget(call: Call, amount: Nanos | None, books: _Books) -> ReservationRefusal | None:
    payer = books.payer(call)
    for account in books.above(call):
        if (unspent := account.unspent) is None:
            continue
        if amount is None:
            return ReservationRefusal("out_of_budget", explain_unpriced(call.model, account), "no_price")
        if amount > unspent:
            cause = f"{payer.explain_overrun()} " if payer.overrun else ""
            return ReservationRefusal("out_of_budget", cause + account.explain_shortfall(amount), account.reason_code)
    return None


def _refusal(call: Call, amount: Nanos | None, books: _Books, now: float) -> ReservationRefusal | None:
    if refusal := _out_of_budget(call, amount, books):
        return refusal
    above, payer = books.above(call), books.payer(call)
    if not (full := next((account for account in above if not account.has_room(amount or 0)), None)):
        return None
    payer.make_wait(full.explain_turns(amount or 0, payer), now)
    if full is not payer and not payer.reserved:  # Otherwise cheaper calls could take the room for ever.
        full.make_wait(f"another job's call is waiting for room in {full.owner}'s budget", now)
    return ReservationRefusal("no_room")


def explain_unpriced(model: str, account: Account) -> str:
    no_limit = "" if account.is_shared else ", or run without a limit: --budget none"
    if model.startswith(f"{ENDPOINT}:"):
        remedy = f"Give endpoint() the most that a call costs, as price={no_limit}"
        return f"{model} has no stated price, so {account.owner}'s budget cannot bound it. {remedy}."
    return (
        f"{model} has no known price, so {account.owner}'s budget cannot bound it. If it is new, run "
        "`machine prices --update`. Otherwise price it like another model with --price-as MODEL, "
        f'give its price in machine.toml under [prices."{model}"]{no_limit}.'
    )


def settle(tx: Transaction, settlements: Sequence[Settlement]) -> list[None]:
    """Replace each reservation with the real cost. Needs no fence: a stale attempt's call was paid for all the same."""
    books = _Books(tx, (settlement.call for settlement in settlements))
    closed = {row.call: row for row in tx.all(_CLOSE, calls=[s.call.call for s in settlements])}
    late = _entries_of(tx, [s.call.call for s in settlements if s.call.call not in closed])
    for settlement in settlements:
        call, cost, usage = settlement.call, settlement.cost, settlement.usage
        if held := closed.get(call.call):
            books.hold(call, -held.amount, in_batch=bool(held.batch))
            if settlement.estimated:
                cost = max(cost, held.amount)
            elif settlement.worst_case is not None and not (payer := books.payer(call)).is_shared:
                payer.overrun = max(payer.overrun, cost - settlement.worst_case)
            if cost or usage:
                books.enter(call, "estimate" if settlement.estimated else "charge", cost, usage, saved=settlement.saved)
        elif _is_estimate(entries := late[call.call]) and not settlement.estimated:
            books.enter(call, "reversal", -sum(entry.amount for entry in entries), counts_at=entries[0].at)
            if cost or usage:
                books.enter(call, "charge", cost, usage, counts_at=entries[0].at, saved=settlement.saved)
    books.save()
    return [None] * len(settlements)


def charge_what_is_open(tx: Transaction, *, tasks: Sequence[int], calls: Sequence[str] = ()) -> None:
    """Close reservations whose holder is gone. Their calls may have been made, so each becomes an estimate."""
    if rows := tx.all(_LEFT_OPEN, tasks=list(tasks), calls=list(calls)):
        settle(tx, [Settlement(Call.in_row(row), row.amount, estimated=True) for row in rows])


def note_saving(tx: Transaction, call: Call, how: Saving, saved: Nanos) -> None:
    """A resumed job reports again under the same `call`, and then only the difference is entered."""
    if more := saved - sum(entry.saved for entry in _entries_of(tx, [call.call])[call.call]):
        books = _Books(tx, [call])
        books.enter(call, "saving", 0, saved=(how, more))
        books.save()


def correct(tx: Transaction, entry: int, real_cost: Nanos, note: str) -> None:
    """Bring an estimated call to its real cost, with one more entry."""
    row = tx.first(select(ledger).where(ledger.c.id == entry))
    if row is None:
        raise NotFound(f"The ledger has no entry {entry}. `machine ledger --entries` lists them.")
    entries = _entries_of(tx, [row.call])[row.call]
    if not _is_estimate(entries):
        raise Conflict(f"The real cost of entry {entry} is already known. Only an estimate can be corrected.")
    call = Call.in_row(row)
    books = _Books(tx, [call])
    books.enter(call, "correction", real_cost - sum(e.amount for e in entries), counts_at=entries[0].at, note=note)
    books.save()


def correct_all(tx: Transaction, estimates: Sequence[AnyRow], real_cost: Nanos, note: str) -> None:
    """Bring some estimates to one real total, each in proportion to its size."""
    books = _Books(tx, map(Call.in_row, estimates))
    left = sum(row.amount for row in estimates)
    for row in estimates:
        share = real_cost * row.amount // left if left else real_cost
        books.enter(Call.in_row(row), "correction", share - row.amount, counts_at=row.at, note=note)
        real_cost, left = real_cost - share, left - row.amount
    books.save()


def _entries_of(tx: Transaction, calls: list[str]) -> defaultdict[str, list[AnyRow]]:
    entries = defaultdict(list)
    for row in tx.all(select(ledger).where(ledger.c.call.in_(calls)).order_by(ledger.c.id)) if calls else ():
        entries[row.call].append(row)
    return entries


def _is_estimate(entries: list[AnyRow]) -> bool:
    return bool(entries) and all(entry.kind in ("estimate", "correction") for entry in entries)
