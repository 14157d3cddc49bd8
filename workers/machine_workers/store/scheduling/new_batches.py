"""A job's waiting calls are made into batches, one for each model, as far as its budgets have room for them whole."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, select

from machine_core.models.route import Route
from machine_core.records.base import new_id
from machine_workers.store.database import tables
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import batch_calls, batches
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation
from machine_workers.store.scheduling import jobs

MOST_CALLS = 10_000  # They are reserved in one transaction, which other writers wait for.
MOST_BYTES = 100_000_000  # of one batch's bodies
GATHER_SECONDS = 60  # While some of a job's trials are still at work, the others' calls wait this long for theirs.

_call, _job = batch_calls.c, tables.jobs.c
_WITH_CALLS = (
    select(*_job["root", "runner", "revision"])
    .where(_job.status == "running", _job.batched > 0, _job.pausing.is_(None))
    .distinct()
)
_AT_WORK = (_job.planned - _job.finished - _job.errors - _job.batched).label("at_work")
_TREE = select(*_job["resumed_at", "not_before"], _AT_WORK).where(
    _job.root == bindparam("root"), _job.status == "running"
)
_EARLIER = select(*batches.c["model", "state", "made_at", "ended_at", "worker", "most_requests"]).where(
    batches.c.root == bindparam("root")
)
# Earlier trials go first, with their later steps. So a budget that runs out has bought finished runs.
_IN_LINE = (
    select(*_call["number", "call", "model", "purpose", "size", "worst_case"], *_job["member", "lineage", "machine"])
    .join_from(batch_calls, tables.jobs, _job.id == _call.job)
    .where(_call.state == "waiting", _call.root == bindparam("root"))
    .where(_call.model.not_in(bindparam("full", expanding=True)))
    .order_by(_call.position, _call.number)
    .limit(bindparam("most"))
)


def jobs_with_calls(tx: Transaction) -> Sequence[AnyRow]:
    """Give the `root`, `runner` and `revision` of each running job that has tasks asleep."""
    return tx.all(_WITH_CALLS)


class NextBatches:
    """This looks once at a job, its children included. It can tell without the writers' lock whether it has work."""

    def __init__(self, tx: Transaction, root: str) -> None:
        self._tx = tx
        self._root = root
        tree, earlier = tx.all(_TREE, root=root), tx.all(_EARLIER, root=root)
        self._most = defaultdict[str, int](lambda: MOST_CALLS)
        for batch in (batch for batch in earlier if batch.most_requests):
            self._most[batch.model] = min(self._most[batch.model], batch.most_requests)
        # Once a provider's queue has been too full, it gets one batch at a time.
        self._full = [batch.model for batch in earlier if batch.state != "ended" and batch.model in self._most]
        news = [*(job.resumed_at for job in tree), *(batch.ended_at or batch.made_at for batch in earlier)]
        is_at_work = any(job.at_work for job in tree)
        is_gathering = is_at_work and tx.now < max(news) + GATHER_SECONDS
        # A batch that is being collected frees its money before its tasks can ask for their next steps.
        is_held_up = any(batch.worker for batch in earlier) or any(job.not_before > tx.now for job in tree)
        self._is_due = bool(tree) and not (is_gathering or is_held_up)
        self._may_pause = not is_at_work and all(batch.state == "ended" for batch in earlier)

    def _in_line(self, most: int) -> Sequence[AnyRow]:
        return self._tx.all(_IN_LINE, root=self._root, full=self._full, most=most) if self._is_due else ()

    @property
    def has_work(self) -> bool:
        if not (first := self._in_line(1)):
            return False
        _, refusal = ledger.reserve_for_batches(self._tx, [("", _reservation(first[0]))], only_ask=True)
        return refusal is None or (refusal.kind == "out_of_budget" and self._may_pause)

    def make(self, routes: Mapping[str, Route]) -> None:
        names, chosen = defaultdict[str, str](new_id), self._within_limits()
        wanted = [(names[row.model], _reservation(row)) for row in chosen]
        count, refusal = ledger.reserve_for_batches(self._tx, wanted)
        if refusal and refusal.kind == "out_of_budget" and self._may_pause and not count:
            jobs.pause_when_idle(self._tx, self._root, refusal.reason, refusal.code)
        held = chosen[:count]
        self._tx.update(
            batch_calls, [{"number": one.number, "state": "held", "batch": names[one.model]} for one in held]
        )
        for model, name in names.items():
            if sizes := [one.size for one in held if one.model == model]:
                route, times = routes[model], dict.fromkeys(("made_at", "due_at"), self._tx.now)
                row = {"id": name, "root": self._root, "model": model, "route": route.model_dump_json(), "state": "new"}
                contents = {"requests": len(sizes), "size": sum(sizes), "was_told_to_stop": False}
                self._tx.insert(batches, [row | contents | times])

    def _within_limits(self) -> list[AnyRow]:
        """A request that alone is too large goes all the same, so that the provider says so."""
        chosen, counts, sizes = [], defaultdict[str, int](int), defaultdict[str, int](int)
        for row in self._in_line(MOST_CALLS):
            counts[row.model] += 1
            sizes[row.model] += row.size
            if (counts[row.model] <= self._most[row.model] and sizes[row.model] <= MOST_BYTES) or counts[
                row.model
            ] == 1:
                chosen.append(row)
        return chosen


def _reservation(row: AnyRow) -> Reservation:
    return Reservation(Call.in_row(row), row.worst_case)
