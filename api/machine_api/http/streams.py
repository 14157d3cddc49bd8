"""These routes send server-sent events: the team's events, and the reports of an endpoint as it works."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated

from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from machine_api.http.guard import authenticate, caller_of
from machine_api.http.wire import LISTENER, Frame, status_of
from machine_api.service.endpoints import Endpoint
from machine_api.service.team import Team
from machine_core.models.prompt import Delta, OnDelta
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.faults import Interruption
from machine_core.records.limits import MAX_PAGE
from machine_core.records.text import well_formed
from machine_workers.store.database.lookup import Cursor
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

POLL_SECONDS = 0.2
KEEPALIVE_SECONDS = 15

Work = Callable[[OnDelta], Record]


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


def is_live(endpoint: Endpoint) -> bool:
    return LISTENER in endpoint.signature.parameters


class EventStream(StreamingResponse):
    """The endpoint works on a thread, and is stopped when its caller hangs up."""

    media_type = "text/event-stream"

    def __init__(self, work: Work, status_code: int = 200) -> None:
        super().__init__(self._events(), status_code, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._work = work
        self._frames: asyncio.Queue[Frame | None] = asyncio.Queue()
        self._hung_up = threading.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        working = asyncio.create_task(run_in_threadpool(self._do_work, asyncio.get_running_loop()))
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._hung_up.set()
            await working  # it has a reservation to settle

    def _do_work(self, loop: asyncio.AbstractEventLoop) -> None:
        def put(frame: Frame | None) -> None:
            loop.call_soon_threadsafe(self._frames.put_nowait, frame)

        def on_delta(delta: Delta) -> None:
            if self._hung_up.is_set():
                raise Interruption
            put(Frame(delta=delta))

        try:
            with suppress(Interruption):
                put(Frame(result=self._work(on_delta).model_dump(mode="json")))
        except MachineError as error:
            put(Frame(status=status_of(error), detail=well_formed(str(error))))
        finally:
            put(None)

    async def _events(self) -> AsyncIterator[str]:
        while True:
            try:
                frame = await asyncio.wait_for(self._frames.get(), KEEPALIVE_SECONDS)
            except TimeoutError:
                yield ":\n\n"
                continue
            if frame is None:
                return
            yield f"data: {frame.model_dump_json(exclude_defaults=True)}\n\n"
