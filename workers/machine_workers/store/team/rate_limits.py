"""An admin may limit the rate of calls to a provider or to a model."""

from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select

from machine_core.models.services import respelt, spellings
from machine_core.records.base import Record
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import rate_limits

_TARGET = r"^[\w.-]{1,100}([:/].{1,500})?$"

Most = Annotated[int, Field(ge=1, le=10**12)]


class RateLimit(Record):
    target: Annotated[str, Field(pattern=_TARGET, description="PROVIDER or PROVIDER:MODEL."), AfterValidator(respelt)]
    requests_per_minute: Most | None = None
    tokens_per_minute: Most | None = None
    in_flight: Most | None = None


def put(tx: Transaction, limit: RateLimit) -> None:
    """A limit that limits nothing removes the target."""
    tx.run(rate_limits.delete().where(rate_limits.c.target.in_(spellings(limit.target))))
    if limit != RateLimit(target=limit.target):
        tx.insert(rate_limits, [{**dict(limit), "adjusted_at": tx.now}])


def every(tx: Transaction) -> list[RateLimit]:
    return [RateLimit(**row._mapping) for row in tx.all(select(rate_limits).order_by(rate_limits.c.target))]
