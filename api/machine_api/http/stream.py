"""Events as they happen, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from machine_api.http.guard import authenticate, caller_of
from machine_api.service.team import Team
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_workers.store.database.pages import Cursor
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

POLL_SECONDS = 0.2
KEEPALIVE_SECONDS = 15


def stream_events(
    request: Request,
    job: str | None = None,
    cursor: Cursor | None = None,
    last_event_id: Annotated[Cursor | None, Header()] = None,
    seconds: Annotated[float, Query(ge=0, le=86_400, description="How long to stay open.")] = 3600,
) -> StreamingResponse:
    """Send each event after `cursor` or `Last-Event-ID`. By default, send all of a job's, or else all new ones."""
    start = cursor if last_event_id is None else last_event_id
    if start is None:
        with caller_of(request).backend.database.read() as tx:
            start = 0 if job else events.latest_id(tx)

    def after(cursor: int) -> list[Event]:
        """Authenticate each time, so that revoking a token ends its streams."""
        return Team(authenticate(request)).events(job=job, cursor=cursor, limit=MAX_PAGE).items

    async def follow(cursor: int, news: list[Event]) -> AsyncIterator[str]:
        spoke_at, ends_at = -float("inf"), time.monotonic() + seconds
        while True:
            if news or time.monotonic() - spoke_at > KEEPALIVE_SECONDS:
                yield "".join(f"id: {event.id}\ndata: {event.model_dump_json()}\n\n" for event in news) or ":\n\n"
                cursor, spoke_at = news[-1].id if news else cursor, time.monotonic()
            if len(news) < MAX_PAGE:
                if time.monotonic() >= ends_at:
                    return
                await asyncio.sleep(POLL_SECONDS)
            try:
                news = await run_in_threadpool(after, cursor)
            except MachineError:
                return  # the client reconnects from its last id, and is then told why

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(follow(start, after(start)), media_type="text/event-stream", headers=headers)
