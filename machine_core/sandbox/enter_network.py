"""This script enters the network of a sandbox, and there listens on a port, frees the low ones, or runs a command."""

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
    _, path, *task = sys.argv
    try:
        network = os.open(path, os.O_RDONLY)
    except OSError as error:
        sys.exit(f"{error.strerror}. The engine must run on this host, as this user. Install podman, which does.")
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    if not os.path.sameopenfile(owner, os.open("/proc/self/ns/user", os.O_RDONLY)):
        _enter(owner)
    _enter(network)
    if task[0] == "listen":
        listening = socket.create_server(("127.0.0.1", int(task[1])), backlog=128)
        socket.send_fds(socket.socket(fileno=0), [b"."], [listening.fileno()])
    elif task[0] == "low-ports":
        os.write(os.open("/proc/sys/net/ipv4/ip_unprivileged_port_start", os.O_WRONLY), b"0")
    else:
        os.execv(task[0], task)
