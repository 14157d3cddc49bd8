"""Work that may hang is run on a thread that nobody has to wait for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_a_thread(function: Callable[[], T], name: str) -> Future[T]:
    """It is a daemon, unlike a pool's threads, so that one which never ends does not keep the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()  # One caller that gives up must not cancel it for the others.

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future
