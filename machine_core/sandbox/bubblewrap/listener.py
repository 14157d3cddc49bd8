"""This script listens on a port of a sandbox's loopback, and hands the socket back. It is ours, and runs outside.

A socket stays in the network in which it was made, so the sandbox needs neither a route out nor a program of ours.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        sys.exit(os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    network = os.open(sys.argv[1], os.O_RDONLY)
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    if not os.path.sameopenfile(owner, os.open("/proc/self/ns/user", os.O_RDONLY)):
        _enter(owner)
    _enter(network)
    if sys.argv[2] == "low-ports":  # or let the sandbox's own programs listen on any
        os.write(os.open("/proc/sys/net/ipv4/ip_unprivileged_port_start", os.O_WRONLY), b"0")
        sys.exit()
    listening = socket.create_server(("127.0.0.1", int(sys.argv[2])), backlog=128)
    socket.send_fds(socket.socket(fileno=0), [b"."], [listening.fileno()])
