"""Everything that is stored or sent is a record, and many have an id that is short enough to type."""

import os
import random
import threading
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args
from weakref import WeakSet

from pydantic import BaseModel, ConfigDict, Field

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

_building = threading.RLock()
_begun = WeakSet[type]()

# An id is no secret, and asking the system for each would hand the interpreter to another thread.
_ids = random.Random()
os.register_at_fork(after_in_child=_ids.seed)


class Record(BaseModel):
    """A record is immutable, and tolerates unknown fields, so that a client can read what a later server sends."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def model_rebuild(cls, *, _parent_namespace_depth: int = 2, **options: Any) -> bool | None:
        """Hundreds of threads may meet a record for the first time at once, and only one need build it."""
        with _building:
            if cls not in _begun:
                _begun.add(cls)
                # Pydantic shares a part that has been built, and otherwise builds it anew in each record that has it.
                for part in _records_in(field.annotation for field in cls.model_fields.values()):
                    if part not in _begun:
                        part.model_rebuild(raise_errors=False)
            return super().model_rebuild(_parent_namespace_depth=_parent_namespace_depth + 1, **options)


def _records_in(annotations: Iterable[Any]) -> Iterator[type[Record]]:
    for annotation in annotations:
        if isinstance(annotation, type) and issubclass(annotation, Record):
            yield annotation
        yield from _records_in(get_args(annotation))


def new_id() -> str:
    return _ids.randbytes(8).hex()
