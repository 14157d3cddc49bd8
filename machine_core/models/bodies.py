"""The body of a request."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Blocks:
    """A long body, most of whose blocks are those of the same run's last request. `bytes()` joins them."""

    blocks: tuple[bytes, ...]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.blocks)

    def __bytes__(self) -> bytes:
        return b"".join(self.blocks)


Body: TypeAlias = bytes | Blocks


def blocks_of(body: Body) -> tuple[bytes, ...]:
    return body.blocks if isinstance(body, Blocks) else (body,)
