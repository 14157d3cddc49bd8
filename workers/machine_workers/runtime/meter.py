"""This charges model calls to the ledger."""

import threading
import time
from dataclasses import dataclass

from machine_core.models.names import respelt
from machine_core.models.routing import Route
from machine_core.records.ids import new_id
from machine_core.records.interruptions import Interruption, OutOfBudget
from machine_core.records.money import Nanos
from machine_core.records.usage import Usage
from machine_workers.store.database.batches import Batches
from machine_workers.store.database.fences import Fence
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.scheduling import job_faults

_FIRST_WAIT, _LONGEST_WAIT = 0.02, 0.25


@dataclass(frozen=True)
class Payer:
    member: str
    machine: str
    lineage: str = ""


class LedgerMeter:
    """Its reservations last as long as the fence holds or, outside a task, for `seconds`."""

    def __init__(
        self, batches: Batches, payer: Payer, fence: Fence | None = None, seconds: float | None = None
    ) -> None:
        self._batches = batches
        self._payer = payer
        self._fence = fence
        self._seconds = seconds
        self._open: dict[str, Reservation] = {}
        self.probed: str | None = None  # the model whose outage the payer's job is waiting out
        self.halted = threading.Event()
        self.last_active = time.monotonic()

    def reserve(self, route: Route, purpose: str, worst_case: Nanos | None) -> str:
        self.wait(0)
        call = Call(call=new_id(), model=route.name, purpose=purpose, **vars(self._payer))
        if route.is_free:
            return call.call
        wanted, pause = Reservation(call, worst_case, self._fence, self._seconds), _FIRST_WAIT
        while refusal := self._batches.call(ledger.reserve, wanted):
            if refusal.kind == "out_of_budget":
                raise OutOfBudget(refusal.reason, refusal.code)
            if refusal.kind == "halted":
                raise Interruption
            self.wait(pause)
            pause = min(pause * 2, _LONGEST_WAIT)
        self._open[call.call] = wanted
        self.stay_alive()
        return call.call

    def settle(self, reservation: str, cost: Nanos, usage: Usage | None = None, *, estimated: bool = False) -> None:
        if held := self._open.pop(reservation, None):
            # A task need not wait: whatever it writes next, its end at the latest, is committed no earlier.
            write = self._batches.post if self._fence else self._batches.call
            write(ledger.settle, Settlement(held.call, cost, usage, estimated, held.amount))
        self.stay_alive()

    def is_probing(self, route: Route) -> bool:
        return self.probed is not None and respelt(self.probed) == route.name

    def heard_from(self, route: Route) -> None:
        if self.is_probing(route):
            self.probed = None
            self._batches.post(job_faults.end_outages, self._payer.lineage.split()[-1])

    def stay_alive(self, seconds: float = 0) -> None:
        """Show that the work is not hung. Waiting for a turn is not hanging."""
        self.last_active = time.monotonic() + seconds

    def wait(self, seconds: float) -> None:
        self.stay_alive(seconds)
        if self.halted.wait(seconds) if seconds else self.halted.is_set():
            raise Interruption
