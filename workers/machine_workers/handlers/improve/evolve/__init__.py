"""The steps of a search over a machine's loop."""

from collections.abc import Callable
from typing import Any

from machine_core.records.base import Record
from machine_workers.handlers.improve.evolve import building, proposing, scoring
from machine_workers.runtime.attempt import Attempt

HANDLERS: dict[str, Callable[[Attempt, Any], Record]] = {
    "build_revision": building.build,
    "score_revision": scoring.score,
    "browse_archive": proposing.browse,
    "submit_revision": proposing.submit,
    "outside_proposal": proposing.take_outside_proposal,
}
