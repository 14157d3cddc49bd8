"""What both kinds of training need of a task."""

from collections.abc import Iterator
from contextlib import contextmanager

from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.interruptions import PauseJob
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling import jobs


def accounts_above(attempt: Attempt) -> list[Account]:
    with attempt.host.database.read() as tx:
        return list(accounts.load(tx, accounts.scopes_above(attempt.job.member, attempt.job.lineage)).values())


def set_headline(attempt: Attempt, headline: str, caution: str | None = None) -> None:
    with attempt.host.database.write() as tx:
        jobs.set_headline(tx, attempt.job.lineage, headline, caution)


def open_session(attempt: Attempt, route: Route) -> TinkerSession:
    return TinkerSession(route, attempt.host.settings.call_timeout, lambda: attempt.meter.wait(0))


@contextmanager
def pausing_on_faults() -> Iterator[None]:
    """The SDK has already retried whatever it raises. A pause keeps the saved state, where a failure would lose it."""
    try:
        yield
    except ProviderFault as fault:
        if fault.is_passing or fault.kind == "blocked":
            raise PauseJob(str(fault), "outage" if fault.is_passing else fault.code) from None
        raise
