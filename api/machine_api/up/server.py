"""This serves the API and the dashboard, with a dispatcher and the upkeep beside them."""

import gc
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from machine_api.dashboard.app import create_dashboard
from machine_api.http.app import create_app
from machine_api.service.backend import Backend
from machine_api.service.endpoints import PREFIX
from machine_api.up.upkeep import running_upkeep
from machine_core.records.errors import MachineError
from machine_workers.runtime.broker import Publisher
from machine_workers.runtime.dispatcher import Dispatcher
from machine_workers.store.scheduling import dispatch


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
        publish = stack.enter_context(closing(Publisher(broker_url)))

        def send() -> bool:
            if deliveries := backend.host.writer.call(dispatch.dispatch, None):
                publish(deliveries)
            return bool(deliveries)

        dispatcher = Dispatcher(backend.host, send)
        backend.wake_dispatcher = dispatcher.nudge
        dispatcher.start()
        stack.callback(dispatcher.stop)
        stack.enter_context(running_upkeep(backend))
        yield


def serve(backend: Backend, listener: socket.socket, flower_url: str | None) -> None:
    """Serve the API, and the dashboard at every other address, until SIGTERM or Ctrl-C."""
    api = create_app(backend)
    server = _server(api)
    dashboard = create_dashboard(backend, flower_url, lambda: server.should_exit)

    async def unrouted(scope: Scope, receive: Receive, send: Send) -> None:
        await (api.router.not_found if scope["path"].startswith(PREFIX) else dashboard)(scope, receive, send)

    api.router.default = unrouted
    _run(server, listener)


def serve_dashboard(backend: Backend, listener: socket.socket) -> None:
    server: uvicorn.Server = _server(create_dashboard(backend, None, lambda: server.should_exit))
    _run(server, listener)


def _run(server: uvicorn.Server, listener: socket.socket) -> None:
    gc.freeze()  # or some request would wait for a collection to walk all that was imported
    server.run([listener])


def _server(app: ASGIApp) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5, timeout_keep_alive=75))
