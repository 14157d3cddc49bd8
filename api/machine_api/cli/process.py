"""This sets up the process: every way of being told to stop counts as Ctrl-C, and freed memory is given back."""

import ctypes
import os
import signal

from machine_workers.processes.supervisor import leave_closed_terminal

_M_ARENA_MAX = -8  # from malloc.h
_libc = ctypes.CDLL(None)


def share_one_heap() -> None:
    """Otherwise threads get heaps of their own, and cannot use what another has freed."""
    if hasattr(_libc, "mallopt") and "MALLOC_ARENA_MAX" not in os.environ:
        _libc.mallopt(_M_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    """Otherwise glibc holds on to freed memory, such as a file of cases."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def treat_as_ctrl_c() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _on_hangup)


def _on_hangup(*_: object) -> None:
    """A closing terminal says so more than once."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    leave_closed_terminal()
    signal.raise_signal(signal.SIGTERM)  # for which a server or a worker has its own handler
