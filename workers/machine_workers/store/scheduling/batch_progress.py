"""This tells a job's watchers which batches it waits for, since when, and what keeps its other calls back."""

import math
import time
from collections.abc import Sequence

from pydantic import Field
from sqlalchemy import bindparam, func, select

from machine_core.records.base import Record
from machine_core.records.money import to_dollars
from machine_core.records.text import plural
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import batch_calls
from machine_workers.store.ledger.accounts import Account

_UNSENT = select(func.count(), func.sum(batch_calls.c.worst_case)).where(
    batch_calls.c.state == "waiting", batch_calls.c.root == bindparam("root")
)


class OpenBatch(Record):
    model: str
    id: str | None = Field(description="The provider's, once it is known to have the batch.")
    requests: int
    answered: int
    since: float
    trouble: str | None = Field(description="Why the last look at it failed.")

    @classmethod
    def in_row(cls, row: AnyRow) -> "OpenBatch":
        return cls(**{**row._mapping, "id": row.remote}, since=row.made_at)


def batches_in_words(batches: Sequence[OpenBatch]) -> str:
    requests, answered = sum(one.requests for one in batches), sum(one.answered for one in batches)
    where = f"{plural(len(batches), 'batch', 'es')} for {', '.join(dict.fromkeys(one.model for one in batches))}"
    since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(min(one.since for one in batches)))
    words = f"{where}, with {plural(requests, 'request')}, since {since}" + f", {answered:,} answered" * bool(answered)
    if not all(one.id for one in batches):
        words += "; the provider has yet to confirm " + ("them all" if batches[1:] else "it")
    trouble = next((one.trouble for one in batches if one.trouble), None)
    return f"{words}; the last look failed: {trouble.removesuffix('.')}" if trouble else words


def why_it_waits(tx: Transaction, root: str, batches: Sequence[OpenBatch], above: Sequence[Account]) -> str | None:
    parts = [f"waiting on {batches_in_words(batches)}"] if batches else []
    count, worst_case = tx.run(_UNSENT, root=root).one()
    needed, calls = int(worst_case or 0), plural(count, "request")
    if count and (short := next((one for one in above if not one.has_room_in_batch(needed // count)), None)):
        enough = math.ceil(to_dollars(short.spent + short.reserved + needed))
        raised = f"; `machine resume {root} --budget {enough}` would send them now"
        parts.append(f"{short.owner}'s budget has no room yet for {calls}" + ("" if short.is_shared else raised))
    elif count:
        parts.append(f"gathering {calls} for a batch")
    return " · ".join(parts) or None
