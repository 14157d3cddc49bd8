"""Each price list is kept in the store as it was last read, so that a whole team is charged alike."""

from sqlalchemy import select

from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import price_lists


def replace(tx: Transaction, name: str, body: str) -> None:
    tx.upsert(price_lists, [{"name": name, "body": body, "read_at": tx.now}], "name")


def body(tx: Transaction, name: str) -> str | None:
    return tx.run(select(price_lists.c.body).where(price_lists.c.name == name)).scalar()


def read_at(tx: Transaction, name: str) -> float | None:
    return tx.run(select(price_lists.c.read_at).where(price_lists.c.name == name)).scalar()
