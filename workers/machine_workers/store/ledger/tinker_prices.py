"""Tinker's price list is kept in the store as it was last read, so that a whole team is charged alike."""

from collections.abc import Mapping

from sqlalchemy import func, select

from machine_core.models.prices import Price
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import tinker_prices


def replace(tx: Transaction, prices: Mapping[str, Price]) -> None:
    tx.run(tinker_prices.delete())
    rows = [{"model": model, "price": price.model_dump_json(), "read_at": tx.now} for model, price in prices.items()]
    tx.insert(tinker_prices, rows)


def listed(tx: Transaction) -> dict[str, Price]:
    return {row.model: Price.model_validate_json(row.price) for row in tx.all(select(tinker_prices))}


def read_at(tx: Transaction) -> float | None:
    return tx.run(select(func.max(tinker_prices.c.read_at))).scalar()
