"""Serving an endpoint that reports as it goes. It works on a thread, and is stopped when its caller hangs up."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from machine_api.http.frames import LISTENER, Frame
from machine_api.http.statuses import status_of
from machine_api.http.stream import KEEPALIVE_SECONDS
from machine_api.service.endpoints import Endpoint
from machine_core.models.prompt import Delta, OnDelta
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.interruptions import Interruption
from machine_core.records.text import well_formed

Work = Callable[[OnDelta], Record]


def is_live(endpoint: Endpoint) -> bool:
    return LISTENER in endpoint.signature.parameters


class EventStream(StreamingResponse):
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
