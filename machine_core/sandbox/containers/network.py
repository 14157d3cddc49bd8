"""A container starts with no network. slirp4netns gives it a way out, and routes keep it from all that is private.

The container may not change its routes or send raw packets, and slirp4netns ends with the worker.
"""

import os
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Network

import psutil

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.bubblewrap.programs import SYSTEM_PATH
from machine_core.sandbox.commands import spawn
from machine_core.sandbox.networks import in_network

NAME_SERVER = "10.0.2.3"  # There slirp4netns passes on only DNS.

_ROUTER = "10.0.2.2"
_PRIVATE = ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3")


@contextmanager
def way_out(process: int, reachable: Sequence[IPv4Network]) -> Iterator[None]:
    """Connect the network of this process. `reachable` is open although it is private."""
    slirp, ip = _program("slirp4netns", "slirp4netns"), _program("ip", "iproute2")
    closed = (network for network in _closed() if not any(map(network.subnet_of, reachable)))
    _change_routes(ip, process, [f"prohibit {network}" for network in closed])
    from_slirp, to_us = os.pipe()
    options = ["--configure", "--disable-host-loopback", "--enable-seccomp", "--mtu=65520", "--exit-fd=0"]
    with os.fdopen(from_slirp, "rb") as ready:
        try:
            router = spawn([slirp, *options, f"--ready-fd={to_us}", str(process), "tap0"], pass_fds=[to_us], env={})
        finally:
            os.close(to_us)
        with router:
            assert router.stderr
            try:
                if not ready.read(1):
                    complaint = excerpt(router.stderr.read().decode(errors="replace")[-300:], 300)
                    raise SandboxFault(f"slirp4netns could not give a container the network: {complaint}")
                _change_routes(ip, process, [f"{network} via {_ROUTER}" for network in reachable])
                yield
            finally:
                router.kill()


def _closed() -> set[IPv4Network]:
    """A service of the host's may listen on a public address."""
    own = (one.address for all in psutil.net_if_addrs().values() for one in all if one.family == socket.AF_INET)
    return {network for network in map(IPv4Network, (*_PRIVATE, *own)) if not network.is_loopback}


def _change_routes(ip: str, process: int, routes: Sequence[str]) -> None:
    if routes:
        batch = "".join(f"route replace {route}\n" for route in routes).encode()
        in_network(process, [ip, "-batch", "-"], "A container's routes could not be set", input=batch)


def _program(name: str, package: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path=SYSTEM_PATH):
        return found
    raise SandboxFault(f"A container's network needs {name}. Install {package} on every sandbox worker.")
