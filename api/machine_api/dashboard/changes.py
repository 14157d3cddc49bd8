"""Telling open pages that something happened. Each then fetches itself again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from machine_api.dashboard.site import Visit, Visiting
from machine_core.records.errors import MachineError

router = APIRouter()

_POLL_SECONDS = 0.4
_QUIET_SECONDS = 10  # workers come and go, and time passes, without any event


@router.get("/changes")
def changes(visit: Visiting) -> Response:
    def latest() -> int:
        """Make a new visit each time, so that revoking a token ends its streams."""
        with Visit(visit.request).read() as store:
            return store.latest_event_id()

    async def follow() -> AsyncIterator[str]:
        before, told, told_at = -1, -1, 0.0
        with suppress(MachineError):
            while not visit.site.is_stopping():
                now = await run_in_threadpool(latest)
                # Each change is told twice, since a run's step may be stored a moment after its event.
                if not now == told == before or time.monotonic() - told_at > _QUIET_SECONDS:
                    before, told, told_at = told, now, time.monotonic()
                    yield f"data: {now}\n\n"
                await asyncio.sleep(_POLL_SECONDS)

    return StreamingResponse(follow(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
