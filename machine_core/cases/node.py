"""What every format is parsed into."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Node(NamedTuple):
    """A value and the line it starts on. `parts` gives a list's items or an object's values, in order."""

    value: object
    line: int
    parts: Callable[[], Iterable["Node"]] = tuple
