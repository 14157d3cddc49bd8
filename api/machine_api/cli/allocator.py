"""Keeping glibc from holding on to freed memory, such as a file of cases. With another C library, these do nothing."""

import ctypes
import os

_M_ARENA_MAX = -8  # from malloc.h
_libc = ctypes.CDLL(None)


def share_one_heap() -> None:
    """Otherwise threads get heaps of their own, and cannot use what another has freed."""
    if hasattr(_libc, "mallopt") and "MALLOC_ARENA_MAX" not in os.environ:
        _libc.mallopt(_M_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
