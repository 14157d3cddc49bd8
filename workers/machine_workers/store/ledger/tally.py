"""The ledger summed by the hour. Entries never change and are numbered as they commit, so each is read only once."""

import threading
from collections import Counter
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, cast, func, literal_column, select

from machine_core.models.names import respelt
from machine_core.records.money import Nanos
from machine_workers.store.database.connection import Database, Transaction
from machine_workers.store.database.tables import ledger
from machine_workers.store.ledger.spending import COUNTS_AT

HOUR = 3600


class Heading(NamedTuple):
    hour: int  # since the epoch
    member: str
    machine: str
    model: str
    purpose: str


class Tally:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sums: Counter[Heading] = Counter()
        self._counted = 0
        self._counting = threading.Lock()

    def sums(self) -> dict[Heading, Nanos]:
        with self._counting, self._database.read() as tx:
            latest = tx.run(select(func.max(ledger.c.id))).scalar() or 0
            self._sums.update(_by_heading(tx, ledger.c.id.between(self._counted + 1, latest)))
            self._counted = latest
            return dict(self._sums)


def of_job(tx: Transaction, job: str) -> dict[Heading, Nanos]:
    """This counts its children too. Jobs are too many to keep a tally of each."""
    return _by_heading(tx, ledger.c.lineage.contains(job, autoescape=True))


def _by_heading(tx: Transaction, wanted: ColumnElement[bool]) -> dict[Heading, Nanos]:
    hour = cast(func.floor(COUNTS_AT / literal_column(str(HOUR))), BigInteger).label("hour")
    names = ledger.c[Heading._fields[1:]]
    rows = tx.all(select(hour, *names, func.sum(ledger.c.amount)).where(wanted).group_by("hour", *names))
    sums = Counter[Heading]()
    for *heading, model, purpose, amount in rows:
        sums[Heading._make((*heading, respelt(model), purpose))] += int(amount)
    return sums
