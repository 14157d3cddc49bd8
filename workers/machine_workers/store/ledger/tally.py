"""The ledger summed by the hour. Entries never change and are numbered as they commit, so each is read only once."""

import threading
from collections import Counter
from typing import NamedTuple

from sqlalchemy import BigInteger, cast, func, literal_column, select

from machine_core.records.money import Nanos
from machine_workers.store.database.connection import Database
from machine_workers.store.database.tables import ledger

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
            hour = cast(func.floor(ledger.c.at / literal_column(str(HOUR))), BigInteger).label("hour")
            headings = [hour, *ledger.c[Heading._fields[1:]]]
            news = select(*headings, func.sum(ledger.c.amount)).where(ledger.c.id.between(self._counted + 1, latest))
            for *heading, amount in tx.all(news.group_by(*headings)):
                self._sums[Heading(*heading)] += int(amount)
            self._counted = latest
            return dict(self._sums)
