"""Which addresses a model may reach. web_fetch runs outside the sandbox, on the worker's own network."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from machine_core import MachineError

Resolver = Callable[[str], Sequence[str]]

GLOBAL_UNICAST = ip_network("2000::/3")
IPV4_WRAPPERS = [ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")]  # mapped, and NAT64
# Some releases of Python call these global.
NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("2001::/23"),  # protocol assignments, with Teredo tunnels
    ip_network("2002::/16"),  # 6to4 tunnels
    ip_network("3fff::/20"),  # documentation
]


def system_resolver(host: str) -> list[str]:
    return [str(place[0]) for *_, place in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def public_addresses(host: str, resolve: Resolver) -> list[str]:
    """All the addresses of a host, provided that every one is public."""
    try:
        addresses = written_out(host) or [ip_address(found) for found in resolve(host)]
    except (OSError, ValueError):
        addresses = []
    if not addresses:
        raise MachineError(f"Cannot find the host {host!r}. Check the URL.")
    if not all(map(is_public, addresses)):
        raise MachineError(f"{host!r} is not on the public internet. Only public pages can be fetched.")
    return list(dict.fromkeys(map(str, addresses)))


def written_out(host: str) -> list[IPv4Address | IPv6Address]:
    """The address that a host spells, if any. 2130706433, 0x7f.1 and 127.1 are all 127.0.0.1."""
    with suppress(ValueError):
        return [ip_address(host)]
    with suppress(OSError):
        return [IPv4Address(socket.inet_aton(host.removesuffix(".")))]
    return []


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if any(address in wrapper for wrapper in IPV4_WRAPPERS):
            return is_public(IPv4Address(address.packed[-4:]))
        if address.scope_id or address not in GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in NOT_PUBLIC)
