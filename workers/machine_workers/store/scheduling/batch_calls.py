"""A task's calls at the batch tier are `waiting`, then `held` by a batch, then `ended`. It sleeps until all have."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, exists, select

from machine_core.models.batch_service import BatchReply
from machine_core.models.batched import BatchLine, EndedTry, QueuedTry
from machine_core.records.base import new_id
from machine_core.records.messages import ModelRequest
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import BACK_IN_LINE
from machine_workers.store.database.tables import batch_calls, jobs, tasks

NOT_SENT = {"state": "waiting", **dict.fromkeys(("batch", "status", "request", "reply"))}

_call = batch_calls.c
_OF_TASK = select(batch_calls).where(_call.task == bindparam("task")).order_by(_call.number)
_DROP = batch_calls.delete().where(one_of(_call.task, "tasks") | one_of(_call.number, "numbers"))
_COUNT = jobs.update().where(jobs.c.id == bindparam("job")).values(batched=jobs.c.batched + bindparam("more"))


def line_of(tx: Transaction, task: int) -> BatchLine:
    def ended(row: AnyRow) -> EndedTry:
        reply = BatchReply(row.call, row.status, row.reply) if row.status else None
        request = ModelRequest.model_validate_json(row.request)
        return EndedTry(row.number, row.asker, row.digest, row.body_hash, row.cap, row.tries, reply, request)

    return BatchLine([*map(ended, tx.all(_OF_TASK, task=task))])


def keep(tx: Transaction, lines: Sequence[tuple[AnyRow, str, BatchLine]]) -> None:
    """Each line comes with its task, and the state in which the attempt has left that."""
    if not lines:
        return
    ended = [task.id for task, state, _ in lines if state in ("done", "errored")]
    tx.run(_DROP, tasks=ended, numbers=[number for _, _, line in lines for number in line.dropped])
    sleeping = [(task, line) for task, state, line in lines if state == "batched"]
    rows = [_row(task, one) for task, line in sleeping for one in line.queued]
    tx.update(batch_calls, [row for row in rows if row["number"]])
    tx.insert(batch_calls, [row for row in rows if not row.pop("number")])
    _count(tx, Counter(task.job for task, _ in sleeping))


def _row(task: AnyRow, queued: QueuedTry) -> dict[str, Any]:
    whose = {"task": task.id, "job": task.job, "root": task.root, "position": task.position}
    content = {"body": queued.body.decode(), "size": len(queued.body)}
    return {**vars(queued), **whose, **content, **NOT_SENT, "call": new_id()}


def wake(tx: Transaction, batch: str) -> None:
    """Put the tasks that waited for this batch back in line, unless they wait for another too."""
    its_own = tasks.c.id.in_(select(_call.task).where(_call.batch == batch))
    waits_on = exists().where(_call.task == tasks.c.id, _call.state != "ended")
    woken = tasks.update().where(its_own, tasks.c.state == "batched", ~waits_on).values(BACK_IN_LINE)
    counts = Counter(tx.run(woken.returning(tasks.c.job)).scalars())
    _count(tx, {job: -count for job, count in counts.items()})


def _count(tx: Transaction, more: Mapping[str, int]) -> None:
    for job, count in more.items():
        tx.run(_COUNT, job=job, more=count)
