"""A batch is `new`, `sending`, `sent` and then `ended`. While it is `sending`, the provider may or may not have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from machine_core.models.batch_service import BatchReply
from machine_core.records.faults import Outage, ProviderFault
from machine_core.records.messages import ModelRequest
from machine_workers.store.database import tables
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.tables import batch_calls, batches
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Settlement
from machine_workers.store.scheduling import batch_calls as calls
from machine_workers.store.scheduling import job_faults, jobs, workers

_SOONEST_LOOK, _LATEST_LOOK = 0.5, 60
_BODIES_AT_A_TIME = 50

_call, _job = batch_calls.c, tables.jobs.c
_OPEN = (
    select(batches, _job.status.label("job_status"), _job.runner)
    .join_from(batches, tables.jobs, _job.id == batches.c.root)
    .where(batches.c.state.in_(("new", "sending", "sent")))
    .order_by(batches.c.made_at)
)
_DUE = _OPEN.where(batches.c.due_at <= bindparam("now"))
_HELD = (
    select(*_call["number", "call", "job", "root", "model", "purpose", "worst_case"])
    .add_columns(*_job["member", "lineage", "machine"])
    .join_from(batch_calls, tables.jobs, _job.id == _call.job)
    .where(_call.batch == bindparam("batch"), _call.state == "held")
)
_BODIES = (
    select(*_call["number", "call", "body"])
    .where(_call.batch == bindparam("batch"), _call.number > bindparam("after"))
    .order_by(_call.number)
    .limit(_BODIES_AT_A_TIME)
)


@dataclass(frozen=True)
class ChargedReply:
    number: int
    reply: BatchReply | None
    request: ModelRequest


def open_in(tx: Transaction, roots: Sequence[str]) -> Sequence[AnyRow]:
    return tx.all(_OPEN.where(batches.c.root.in_(roots)))


def due(tx: Transaction, worker: str) -> list[AnyRow]:
    """List those that no other living worker is looking at."""
    found = tx.all(_DUE, now=tx.now)
    others = {one.id for one in workers.alive(tx)} - {worker} if any(batch.worker for batch in found) else set()
    return [batch for batch in found if batch.worker not in others]


def take(tx: Transaction, batch: str, worker: str) -> AnyRow | None:
    """Give the batch as it stood. Only whoever finds it `new` may send it, since it is `sending` from now on."""
    if row := next((one for one in due(tx, worker) if one.id == batch), None):
        tx.update(batches, [{"id": batch, "worker": worker, "state": "sending" if row.state == "new" else row.state}])
    return row


def put_back(tx: Transaction, batch: AnyRow, **news: object) -> None:
    """The older a batch is, the less often it is looked at."""
    pause = min(max((tx.now - batch.made_at) / 10, _SOONEST_LOOK), _LATEST_LOOK)
    tx.update(batches, [{"id": batch.id, "worker": None, "due_at": tx.now + pause, "trouble": None, **news}])


def held_calls(tx: Transaction, batch: str) -> Sequence[AnyRow]:
    return tx.all(_HELD, batch=batch)


def bodies(database: Database, batch: str) -> Iterator[tuple[str, bytes]]:
    after = 0
    while True:
        with database.read() as tx:
            rows = tx.all(_BODIES, batch=batch, after=after)
        if not rows:
            return
        yield from ((row.call, row.body.encode()) for row in rows)
        after = rows[-1].number


def others_since(tx: Transaction, at: float) -> set[str]:
    """Give the providers' ids of the batches that are known to be ours."""
    return set(tx.run(select(batches.c.remote).where(batches.c.remote.is_not(None), batches.c.made_at > at)).scalars())


def note_sent(tx: Transaction, batch: AnyRow, remote: str) -> bool:
    """The answer is False if the batch has meanwhile been given up for lost."""
    sending = batches.update().where(batches.c.id == batch.id, batches.c.state == "sending")
    if not tx.run(sending.values(state="sent", remote=remote)).rowcount:
        return False
    put_back(tx, batch)
    job_faults.end_outages(tx, [*{row.job for row in held_calls(tx, batch.id)}])
    return True


def settle(tx: Transaction, batch: str, replies: Sequence[ChargedReply]) -> None:
    """A reply is stored as it is charged, so collecting a batch again charges nothing twice."""
    held = tx.all(_HELD.where(one_of(_call.number, "numbers")), batch=batch, numbers=[one.number for one in replies])
    payers = {row.number: row for row in held}
    settlements, ended = [], []
    for one in replies:
        if row := payers.pop(one.number, None):
            request, reply = one.request, one.reply
            settlements.append(
                Settlement(
                    Call.in_row(row), request.cost, request.usage, request.estimated, row.worst_case, request.saving
                )
            )
            outcome = {"status": reply and reply.status, "reply": reply and reply.body}
            ended.append(outcome | {"number": one.number, "request": request.model_dump_json()})
    ledger.settle(tx, settlements)
    tx.update(batch_calls, [row | {"state": "ended", "body": None} for row in ended])


def end(tx: Transaction, batch: AnyRow, **news: object) -> None:
    put_back(tx, batch, state="ended", ended_at=tx.now, **news)
    calls.wake(tx, batch.id)


def dissolve(tx: Transaction, batch: AnyRow, **news: object) -> list[AnyRow]:
    """The provider has run none of it, so its calls go back in line at no cost. Give one call of each job."""
    if tx.run(select(batches.c.remote).where(batches.c.id == batch.id)).scalar() != batch.remote:
        return []  # Its sender was only slow.
    held = held_calls(tx, batch.id)
    ledger.settle(tx, [Settlement(Call.in_row(row), 0) for row in held])
    tx.update(batch_calls, [{"number": row.number, **calls.NOT_SENT} for row in held])
    end(tx, batch, **news)
    return [*{row.job: row for row in held}.values()]


def turned_down(tx: Transaction, batch: AnyRow, fault: ProviderFault, outage: Outage) -> None:
    """A batch that met a full queue waits for the job's others to end. If there are none, it is halved."""
    has_others = any(one.model == batch.model and one.id != batch.id for one in open_in(tx, [batch.root]))
    is_too_large = fault.kind == "busy" and (has_others or batch.requests > 1)
    most = batch.requests if has_others else batch.requests // 2
    waiting = dissolve(tx, batch, most_requests=most if is_too_large else None)
    if not fault.is_passing:
        jobs.halt(tx, batch.root, "paused", str(fault), fault.code if fault.kind == "blocked" else "rejected")
    elif not is_too_large:
        for call in waiting:
            job_faults.wait_out(tx, call, outage)
