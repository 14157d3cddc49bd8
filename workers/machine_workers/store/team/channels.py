"""A channel is where notifications go, and knows how far through the events it has heard."""

import json
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import select

from machine_core.records.base import new_id
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import by_id
from machine_workers.store.database.tables import channels, events
from machine_workers.store.team.events import Event, latest_id

Topic = Literal["ended", "paused", "passed", "budget", "schedule"]
TOPICS: tuple[Topic, ...] = get_args(Topic)

_KINDS: dict[Topic, tuple[str, ...]] = {
    "ended": ("job.done", "job.failed", "job.cancelled"),
    "paused": ("job.paused",),
    "passed": ("candidate.passed",),
    "budget": ("budget.nearly_spent",),
    "schedule": ("schedule.dropped", "schedule.failed"),
}
_SENDING_SECONDS = 60  # for which no other server sends to it
_RETRY_SECONDS, _LONGEST_RETRY = 2, 600
_GIVE_UP_SECONDS = 86_400
_MOST_UNREAD = 2_000  # events that are not for it, and that each look would read again


@dataclass(frozen=True)
class Channel:
    id: str
    url: str  # it holds the service's secret
    topics: list[Topic]
    last_event: int
    not_before: float
    failing_since: float | None


def add(tx: Transaction, url: str, topics: list[Topic]) -> Channel:
    """It hears only of what happens from now on."""
    channel = Channel(new_id(), url, topics, latest_id(tx), 0, None)
    tx.insert(channels, [{**vars(channel), "topics": json.dumps(topics)}])
    return channel


def every(tx: Transaction) -> list[Channel]:
    rows = tx.all(select(channels).order_by(channels.c.id))
    return [_channel(row) for row in rows]


def _channel(row: AnyRow) -> Channel:
    return Channel(**{**row._mapping, "topics": json.loads(row.topics)})


def get(tx: Transaction, typed_id: str) -> Channel:
    return _channel(by_id(tx, select(channels), channels, typed_id, "notify list"))


def remove(tx: Transaction, channel: Channel) -> None:
    tx.run(channels.delete().where(channels.c.id == channel.id))


def next_event(tx: Transaction, channel: Channel) -> Event | None:
    """Of a tree of jobs, only the root is worth telling of."""
    kinds = [kind for topic in channel.topics for kind in _KINDS[topic]]
    is_root = events.c.root.is_(None) | (events.c.root == events.c.job)
    wanted = select(events).where(events.c.id > channel.last_event, events.c.kind.in_(kinds), is_root)
    row = tx.first(wanted.order_by(events.c.id).limit(1))
    return Event.in_row(row) if row else None


def is_due(tx: Transaction, channel: Channel) -> bool:
    is_behind = latest_id(tx) - channel.last_event > _MOST_UNREAD
    return channel.not_before <= tx.now and (is_behind or next_event(tx, channel) is not None)


def claim(tx: Transaction, seen: Channel) -> Event | None:
    """Give the event to send now, unless there is none or another server has been quicker."""
    if seen not in every(tx):
        return None
    event = next_event(tx, seen)
    change = {"not_before": tx.now + _SENDING_SECONDS} if event else {"last_event": latest_id(tx)}
    tx.update(channels, [{"id": seen.id, **change}])
    return event


def note_outcome(tx: Transaction, channel: Channel, event: Event, *, was_sent: bool) -> None:
    """An event that cannot be sent is tried ever more rarely, and dropped once it is a day old."""
    failing_since = None if was_sent else channel.failing_since or tx.now
    if failing_since and tx.now - event.at < _GIVE_UP_SECONDS:
        change = {"not_before": tx.now + min(max(tx.now - failing_since, _RETRY_SECONDS), _LONGEST_RETRY)}
    else:
        change = {"not_before": 0, "last_event": event.id}
    tx.update(channels, [{"id": channel.id, "failing_since": failing_since, **change}])
