"""The service refuses work that cannot wait for a batch, and sees that a cancelled job's batches stop."""

from collections.abc import Iterable

from machine_api.service.backend import Backend
from machine_core.jobs.matrix import suites_in
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.batched import CANNOT_WAIT, service_of
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_workers.store.database.connection import Transaction
from machine_workers.store.scheduling import batches
from machine_workers.store.versions import snapshots

_OF_ONE_ROUND = ("grade", "agree", "question", "preference")  # These only read stored runs.


def _has_batches(routes: Iterable[Route]) -> bool:
    return any(route.tier == "batch" for route in routes)


def require_no_batches(routes: Iterable[Route]) -> None:
    if _has_batches(routes):
        raise MachineError("A chat or a session needs its reply now, and a batch may take a day. Use --tier flex.")


def require_can_wait(tx: Transaction, spec: JobSpec, routing: Routing) -> None:
    if why := why_cannot_wait(tx, spec, routing):
        raise MachineError(why)


def why_cannot_wait(tx: Transaction, spec: JobSpec, routing: Routing) -> str | None:
    """A run that waits is stored and taken up again later, so none of it may live in a process."""
    if routing.options.tier != "batch" or spec.kind in _OF_ONE_ROUND:
        return None
    from machine_core.improve.gate.compare import TwoSidesSpec  # A plain suite loads no way to improve.

    keyed = spec.sides if isinstance(spec, TwoSidesSpec) else suites_in(spec)
    if not (suites := [spec] if isinstance(spec, SuiteSpec) else [*keyed.values()]):
        return f"{spec.kind} has many rounds, and a batch may take a day for each. Use --tier flex."
    waiting = [suite for suite in suites if _has_batches(suite.agent_route(routing).with_mapped)]
    for suite in waiting:
        if agent := suite.machine.agent.name if suite.machine.agent else routing.program:
            return f"The agent {agent} {CANNOT_WAIT}"
    for cases in {suite.cases.hash for suite in waiting}:
        if task := next((case for case in snapshots.each_case(tx, cases) if case.is_task), None):
            return f"The container of {task.id} {CANNOT_WAIT}"
    return None


def stop_batches(backend: Backend, root: str) -> None:
    """A cancelled embedded job may have no worker left to tell its providers."""
    with backend.database.read() as tx:
        sent = [batch for batch in batches.open_in(tx, [root]) if batch.remote]
    for batch in sent:
        route = Route.model_validate_json(batch.route)
        try:
            with backend.keys.in_use():
                service_of(backend.host.provider_of(route), route).cancel(batch.remote)
        except ProviderFault as fault:
            raise MachineError(f"The job is cancelled, but its batch {batch.remote} goes on. {fault}") from None
