"""A guest reports to the worker that started it, ends with that worker, and reaches no provider but through it."""

import json
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import urlsplit


class HostLink:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.setup = setup
        self.clean_up: Callable[[], None] = lambda: None  # It is called once the worker is gone.
        self._reached: set[str] = set()
        address = urlsplit(setup["url"])
        lifeline = socket.create_connection((address.hostname, address.port))
        threading.Thread(target=self._end_with_worker, args=[lifeline], daemon=True).start()
        _hold_variables(setup["stand_ins"])
        _keep_from_providers(setup["providers"], setup["other_providers"], self._reached)
        sys.path[:0] = setup["import_path"]

    def report(self, url: str | None = None, /, **fields: Any) -> Any:
        """Wait for the answer, and return it."""
        with closing(self.post(url, **fields)) as answer:
            return json.load(answer)

    def post(self, url: str | None = None, /, **fields: Any) -> HTTPResponse:
        address = urlsplit(url or self.setup["url"])
        gateway = HTTPConnection(address.netloc, timeout=None)
        gateway.request("POST", f"{address.path}/report", json.dumps(fields | {"reached": sorted(self._reached)}))
        return gateway.getresponse()

    def _end_with_worker(self, lifeline: socket.socket) -> None:
        """The connection closes when the worker is gone, however that came about."""
        try:
            lifeline.recv(1)
        finally:
            try:
                self.clean_up()
            finally:
                os.killpg(0, signal.SIGKILL)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _hold_variables(stand_ins: dict[str, dict[str, str]]) -> None:
    """`load_dotenv` would put a real key or address back. Setting such a variable sets its stand-ins instead."""
    set_variable = type(os.environ).__setitem__

    def set_stand_ins(environ: Any, name: str, value: str) -> None:
        for one, text in stand_ins.get(name, {name: value}).items():
            set_variable(environ, one, text)

    type(os.environ).__setitem__ = set_stand_ins  # type: ignore[method-assign]


def _keep_from_providers(addresses: list[str], patterns: list[str], reached: set[str]) -> None:
    """An agent that finds a key by other means still cannot spend behind the ledger's back."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("socket.getaddrinfo", "socket.connect"):
            return
        if not isinstance(place := arguments if event == "socket.getaddrinfo" else arguments[1], tuple):
            return
        host = str(place[0].decode() if isinstance(place[0], bytes) else place[0]).lower()
        if (address := f"{host}:{place[1]}") in addresses or any(re.match(one, f"https://{host}") for one in patterns):
            reached.add(address)
            raise PermissionError(f"Calls to {address} must go through the gateway.")

    sys.addaudithook(audit)
