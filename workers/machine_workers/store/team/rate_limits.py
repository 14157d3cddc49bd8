"""An admin may limit the rate of calls to a provider or to a model. A model that answers 429 gets a limit by itself."""

import json
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select

from machine_core.models.services import respelt, spellings
from machine_core.records.base import Record
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import rate_limits
from machine_workers.store.team.congestion import Congestion

_TARGET = r"^[\w.-]{1,100}([:/].{1,500})?$"
_ALL = select(rate_limits).order_by(rate_limits.c.target)

Most = Annotated[int, Field(ge=1, le=10**12)]


class RateLimit(Record):
    target: Annotated[str, Field(pattern=_TARGET, description="PROVIDER or PROVIDER:MODEL."), AfterValidator(respelt)]
    requests_per_minute: Most | None = None
    tokens_per_minute: Most | None = None
    in_flight: Most | None = None


@dataclass(frozen=True)
class LimitInForce:
    """This joins what an admin has set on a target with what its 429s have shown."""

    row: AnyRow
    congestion: Congestion
    in_flight: int | None
    pause: float

    @classmethod
    def of(cls, row: AnyRow, now: float) -> "LimitInForce":
        congestion = Congestion(**json.loads(row.congestion or "{}"))
        in_flight = min(filter(None, (row.in_flight, congestion.most_in_flight(now))), default=None)
        return cls(row, congestion, in_flight, max(congestion.paused_until - now, 0))

    @property
    def is_by_the_minute(self) -> bool:
        return bool(self.row.requests_per_minute or self.row.tokens_per_minute)


def targets_of(model: str) -> set[str]:
    """List what a limit on its calls could be set on."""
    return {model, model.partition(":")[0]}


def put(tx: Transaction, limit: RateLimit) -> None:
    """A limit that limits nothing removes the target."""
    tx.run(rate_limits.delete().where(rate_limits.c.target.in_(spellings(limit.target))))
    if limit != RateLimit(target=limit.target):
        tx.insert(rate_limits, [{**dict(limit), "adjusted_at": tx.now}])


def every(tx: Transaction) -> list[RateLimit]:
    """List those that an admin has set."""
    rows = (row for row in tx.all(_ALL) if row.requests_per_minute or row.tokens_per_minute or row.in_flight)
    return [RateLimit(**row._mapping) for row in rows]


def in_force(tx: Transaction) -> dict[str, LimitInForce]:
    limits = {respelt(row.target): LimitInForce.of(row, tx.now) for row in tx.all(_ALL)}
    return {target: one for target, one in limits.items() if one.in_flight or one.pause or one.is_by_the_minute}


def keep_congestion(tx: Transaction, target: str, congestion: Congestion) -> None:
    tx.upsert(rate_limits, [{"target": target, "congestion": json.dumps(asdict(congestion))}], "target")
