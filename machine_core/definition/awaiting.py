"""This calls users' `async` functions from our threads."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable
from typing import Any

_starting = threading.Lock()
_loops: list[asyncio.AbstractEventLoop] = []


def shared_loop() -> asyncio.AbstractEventLoop:
    """The process has one, since a client or a lock that a module makes belongs to the loop that first uses it."""
    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_loops[0].run_forever, name="async tools", daemon=True).start()
    return _loops[0]


def awaited(result: Any, *, blocks: bool = False) -> Any:
    """Await a function's result if need be. One that `blocks` would hold up the shared loop, so it gets its own."""
    if not inspect.isawaitable(result):
        return result
    outcome = _outcome(result)
    value, error = asyncio.run(outcome) if blocks else asyncio.run_coroutine_threadsafe(outcome, shared_loop()).result()
    if error:
        raise error
    return value


async def _outcome(result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await result, None
    except asyncio.CancelledError:
        return None, RuntimeError("it was cancelled")
    except BaseException as error:  # SystemExit would stop the loop
        return None, error
