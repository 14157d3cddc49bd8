"""A shelf is a list that waits in a temporary file, so that the memory does not grow with a file of cases."""

import pickle
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import TypeVar, overload

from machine_core.records.errors import MachineError
from machine_core.records.limits import MIB

T = TypeVar("T")


class Shelf(Sequence[T]):
    """Each read gives a new copy, so changing an item does not change the shelf."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = SpooledTemporaryFile(MIB)  # noqa: SIM115 (it is closed with the shelf)
        weakref.finalize(self, self._file.close)
        self._ends = array("q", [0])
        for item in items:
            try:
                self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(item)))
            except OSError as error:
                problem = f"A temporary file cannot be written ({error}). Set TMPDIR to a folder with room."
                raise MachineError(problem) from None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[T]:
        return map(self._read, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._read(chosen)
        return self if chosen == range(len(self)) else Shelf(map(self._read, chosen))

    def _read(self, position: int) -> T:
        self._file.seek(start := self._ends[position])
        item: T = pickle.loads(self._file.read(self._ends[position + 1] - start))
        return item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]


def shelved(items: Iterable[T]) -> Sequence[T]:
    return items if isinstance(items, Shelf) else Shelf(items)
