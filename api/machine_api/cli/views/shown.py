"""What a view gives back once it has printed."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Shown:
    document: dict[str, Any] = field(default_factory=dict)  # joins the job's own fields under --json
    refused: bool = False  # finished, but below a threshold or refused by the gate
    complete: bool = False  # even if trials errored on the way, since the result rests on none of them
