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
        """A new visit each time, so that revoking a token ends its streams."""
        with Visit(visit.request).read() as store:
            return store.latest_event_id()

    async def follow() -> AsyncIterator[str]:
        told, told_at = None, 0.0
        with suppress(MachineError):
            while not visit.site.is_stopping():
                now = await run_in_threadpool(latest)
                if now != told or time.monotonic() - told_at > _QUIET_SECONDS:
                    told, told_at = now, time.monotonic()
                    yield f"data: {now}\n\n"
                await asyncio.sleep(_POLL_SECONDS)

    return StreamingResponse(follow(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
