"""Serving the app, with a dispatcher beside it."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import uvicorn

from machine_api.http.app import create_app
from machine_api.service.backend import Backend
from machine_core.errors import MachineError
from machine_workers.broker import Publisher
from machine_workers.dispatcher import Dispatcher


def bind(host: str, port: int, option: str = "--port") -> socket.socket:
    """Claim the port before anything else starts. Until the socket listens, connections are refused."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise MachineError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another {option}.") from None
    return listener


@contextmanager
def dispatching(backend: Backend, broker_url: str) -> Iterator[None]:
    with ExitStack() as stack:
        dispatcher = Dispatcher(backend.host, stack.enter_context(closing(Publisher(broker_url))))
        dispatcher.start()
        stack.callback(dispatcher.stop)
        yield


def serve(backend: Backend, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C."""
    config = uvicorn.Config(
        create_app(backend), log_level="warning", timeout_graceful_shutdown=5, timeout_keep_alive=75
    )
    uvicorn.Server(config).run([listener])
