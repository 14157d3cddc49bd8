"""An errand takes one batch one step further: it sends it, finds it after a crash, looks at it, or collects it.

Every step is stored before the next begins, so any other worker can go on from wherever this one dies.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from machine_core.models.batch_service import BatchReply, BatchService, ResultsGone, Undecided
from machine_core.models.batched import service_of
from machine_core.models.charging import Charging
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.faults import Outage, ProviderFault
from machine_workers.runtime.host import Host
from machine_workers.store.database.connection import AnyRow
from machine_workers.store.scheduling import batches, jobs
from machine_workers.store.scheduling.batches import ChargedReply

_REPLIES_AT_A_TIME = 500
_BYTES_A_SECOND = 1_000_000  # A provider takes in a batch no slower than this.
_KEPT_SECONDS = 31 * 86_400  # No provider keeps replies longer.
_DAY = 86_400
_NO_TIME = {"started": 0, "ended": 0}


class BatchErrand:
    def __init__(self, host: Host, batch: AnyRow, route: Route) -> None:
        self._database, self._settings = host.database, host.settings
        self._batch = batch
        self._route = route
        self._provider = host.provider_of(route)

    @property
    def _service(self) -> BatchService:
        return service_of(self._provider, self._route)

    def run(self) -> None:
        try:
            {"new": self._send, "sending": self._find, "sent": self._look}[self._batch.state]()
        except ProviderFault as fault:
            self._try_later(fault)

    def _try_later(self, fault: ProviderFault) -> None:
        """The batch may be running, so its money stays reserved."""
        with self._database.write() as tx:
            is_past_keeping = tx.now - self._batch.made_at > _KEPT_SECONDS and not fault.is_passing
            if not is_past_keeping:
                batches.put_back(tx, self._batch, trouble=str(fault))
                if not fault.is_passing:
                    jobs.halt(tx, self._batch.root, "paused", f"A batch cannot be collected. {fault}", fault.code)
        if is_past_keeping:
            self._settle(self._unanswered(self._held_calls().values(), str(fault), may_be_billed=True))

    def _send(self) -> None:
        if self._batch.job_status != "running":
            with self._database.write() as tx:
                batches.dissolve(tx, self._batch)
            return
        try:
            remote = self._service.send(self._batch.id, batches.bodies(self._database, self._batch.id))
        except ProviderFault as fault:
            if fault.may_be_billed:
                raise
            self._turned_down(fault)
        else:
            self._note_sent(remote)

    def _note_sent(self, remote: str) -> None:
        with self._database.write() as tx:
            is_wanted = batches.note_sent(tx, self._batch, remote)
        if not is_wanted:
            self._service.cancel(remote)

    def _turned_down(self, fault: ProviderFault) -> None:
        seconds = max(fault.retry_after or 0, self._settings.first_backoff)
        outage = Outage(str(fault), self._route.name, seconds, self._settings.outage_timeout, was_probe=False)
        with self._database.write() as tx:
            batches.turned_down(tx, self._batch, fault, outage)

    def _find(self) -> None:
        """A request may arrive after its sender has died, so a batch must be missing for a while to count as unsent."""
        batch, calls = self._batch, self._held_calls()
        with self._database.read() as tx:
            others, asked_at = batches.others_since(tx, batch.made_at - _DAY), tx.now
        try:
            remote, is_missing = self._service.find(batch.id, calls, batch.made_at, others), True
        except Undecided:
            remote, is_missing = None, False
        if remote:
            self._note_sent(remote)
            return
        missed_at = batch.missed_at or asked_at
        with self._database.write() as tx:
            if is_missing and asked_at - missed_at > self._settings.lease_seconds + batch.size / _BYTES_A_SECOND:
                batches.dissolve(tx, batch)
            else:
                batches.put_back(tx, batch, missed_at=missed_at)

    def _look(self) -> None:
        batch, state = self._batch, self._service.state(self._batch.remote)
        if state.fault:
            self._turned_down(state.fault)
        elif state.has_ended:
            self._settle(self._replies())
        else:
            if is_to_stop := batch.job_status == "cancelled" and not batch.was_told_to_stop:
                self._service.cancel(batch.remote)
            with self._database.write() as tx:
                stop = is_to_stop or batch.was_told_to_stop
                batches.put_back(tx, batch, answered=state.answered, was_told_to_stop=stop)

    def _replies(self) -> Iterator[ChargedReply]:
        service, left = self._service, self._held_calls()
        try:
            for reply in service.replies(self._batch.remote):
                if call := left.pop(reply.call, None):
                    yield self._read(service, call, replace(reply, body=without_keys(reply.body)))
        except ResultsGone as gone:
            yield from self._unanswered(left.values(), str(gone), may_be_billed=True)
        else:
            yield from self._unanswered(left.values(), "The batch ended before this request was run.")

    def _held_calls(self) -> dict[str, AnyRow]:
        with self._database.read() as tx:
            return {row.call: row for row in batches.held_calls(tx, self._batch.id)}

    def _read(self, service: BatchService, call: AnyRow, reply: BatchReply) -> ChargedReply:
        charging = Charging(self._provider, self._route, call.worst_case)
        try:
            request = charging.of_reply(service.read(reply), "batch", call=call.call, **_NO_TIME)
        except ProviderFault as fault:
            request = charging.of_fault(fault, "batch", call=call.call, **_NO_TIME)
        return ChargedReply(call.number, reply, request)

    def _unanswered(self, calls: Iterable[AnyRow], why: str, *, may_be_billed: bool = False) -> Iterator[ChargedReply]:
        fault = ProviderFault("transient", why, may_be_billed=may_be_billed)
        for call in calls:
            charging = Charging(self._provider, self._route, call.worst_case)
            yield ChargedReply(call.number, None, charging.of_fault(fault, "batch", call=call.call, **_NO_TIME))

    def _settle(self, replies: Iterator[ChargedReply]) -> None:
        while some := list(islice(replies, _REPLIES_AT_A_TIME)):
            with self._database.write() as tx:
                batches.settle(tx, self._batch.id, some)
        with self._database.write() as tx:
            batches.end(tx, self._batch)
