"""A server with TLS under any name, and a proxy that leads to it whichever host is asked for."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import trustme

from machine_core.models.providers import connections
from tests.support.model_server import ModelServer


@contextmanager
def trusted_as(names, folder, monkeypatch, host="127.0.0.1"):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*names).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "authority.pem"))
    connections.trust.cache_clear()
    with ModelServer(host, tls=context) as server:
        yield server
    connections.trust.cache_clear()


class _Tunnel(StreamRequestHandler):
    def handle(self):
        self.server.heard.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        self.wfile.write(b"HTTP/1.1 %d So\r\n\r\n" % self.server.status)
        with socket.create_connection(self.server.target) as onward, suppress(OSError):
            other = {self.connection: onward, onward: self.connection}
            while data := (source := select.select(other, [], [])[0][0]).recv(65_536):
                other[source].sendall(data)


@contextmanager
def proxy_to(target):
    with ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads, server.heard, server.status, server.target = True, [], 200, target.server_address
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
