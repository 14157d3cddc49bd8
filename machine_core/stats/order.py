"""A suite takes its cases in a random order, so that those it has reached are a fair sample of a sorted file."""

import math
import struct
from hashlib import shake_128

_ROUNDS = 8


class Order:
    """This is a seeded shuffle of `range(size)` that can be read at any place, in either direction.

    It is a Feistel network on a square grid, repeated until the result lies in range. Paused jobs go on in this order,
    so it may never change. Without a seed, it is the order of the file.
    """

    def __init__(self, size: int, seed: int | None) -> None:
        self.size = size
        self._side = side = math.isqrt(max(size, 1) - 1) + 1
        keys = () if seed is None else (f"{seed} {size} {number}".encode() for number in range(_ROUNDS))
        self._shifts = [struct.unpack(f"<{side}I", shake_128(key).digest(4 * side)) for key in keys]

    def case_at(self, place: int) -> int:
        side = self._side
        while True:
            left, right = divmod(place, side)
            for shifts in self._shifts:
                left, right = right, (left + shifts[right]) % side
            if (place := left * side + right) < self.size:
                return place

    def place_of(self, case: int) -> int:
        side = self._side
        while True:
            left, right = divmod(case, side)
            for shifts in reversed(self._shifts):
                left, right = (right - shifts[left]) % side, left
            if (case := left * side + right) < self.size:
                return case
