"""This says whether a server can serve. Anyone may ask, so a cause names no address and quotes no error."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from machine_api.service.backend import Backend
from machine_core.records.errors import Unavailable, describe
from machine_core.records.threads import in_a_thread
from machine_workers.runtime import broker
from machine_workers.store.database.connection import Database
from machine_workers.store.database.schema import OUR_REVISION, NewerSchema, revision_of

_SECONDS_TO_ANSWER = 2

log = logging.getLogger(__name__)


class _Check:
    """It runs on a thread of its own, since requests that wait for a hung store may hold all the server's threads."""

    def __init__(self, part: str, look: Callable[[], str | None]) -> None:
        self._part = part
        self._look = look
        self._latest: Future[str | None] | None = None

    async def problem(self) -> str | None:
        if self._latest is None or self._latest.done():  # However often it is asked, only one thread hangs.
            self._latest = in_a_thread(self._run, "health")
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._latest), _SECONDS_TO_ANSWER)
        except TimeoutError:
            return f"{self._part} did not answer within {_SECONDS_TO_ANSWER} s."

    def _run(self) -> str | None:
        try:
            return self._look()
        except Exception as error:
            log.warning("The health check failed: %s", describe(error))
            return f"{self._part} cannot be used. The server's log says why."


class HealthChecks:
    def __init__(self, backend: Backend) -> None:
        self._checks = [_Check("The store", partial(_schema_problem, backend.database))]
        if backend.settings.broker_url:
            self._checks.append(_Check("Redis", partial(broker.ping, backend.settings.broker_url)))

    async def require(self) -> None:
        problems = await asyncio.gather(*(check.problem() for check in self._checks))
        if any(problems):
            raise Unavailable(" ".join(filter(None, problems)))


def _schema_problem(database: Database) -> str | None:
    try:
        with database.read() as tx:
            found = revision_of(tx.connection)
    except NewerSchema as newer:
        found = newer.found
    if found == OUR_REVISION:
        return None
    has = f"schema {found}" if found else "no tables"
    remedy = "Upgrade this server." if found and found > OUR_REVISION else "Restart this server to migrate it."
    return f"The store has {has}, and this server was written for schema {OUR_REVISION}. {remedy}"
