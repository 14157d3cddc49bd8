"""Fitting a run into a judge's context. Left ungraded, the longest runs would drop out of the score."""

from collections.abc import Callable
from typing import TypeAlias

from machine_core.definition.grader import Score, ShortenedScore
from machine_core.records.faults import ProviderFault

Parts: TypeAlias = list[tuple[str, str]]  # each text of a run, with its label

_SHORTEST_RUN = 1_000
_SHORTEST_PART = 200


def graded_to_fit(parts: Parts, grade: Callable[[Parts], Score]) -> Score:
    """Halves the run until it fits. A refusal for length costs nothing."""
    whole = room = _size(parts)
    shown = parts
    while True:
        try:
            score = grade(shown)
            break
        except ProviderFault as fault:
            if not fault.is_overflow or room <= _SHORTEST_RUN:
                raise
        room = min(room, _size(shown)) // 2
        shown = shortened(parts, room)
    if shown is parts:
        return score
    note = f"[To fit the judge's context, the run was shortened in the middle from {whole:,} characters to {room:,}.]"
    return ShortenedScore(score.value, f"{note} {score.reason}")


def shortened(parts: Parts, room: int) -> Parts:
    """The longest texts lose their middles. If there are too many for that, the run loses its middle steps first."""
    if len(parts) > (most := max(4, room // _SHORTEST_PART)):
        end = most // 2
        parts = [*parts[:end], ("left-out", f"[{len(parts) - 2 * end:,} parts are left out]"), *parts[-end:]]
    longest = room
    for position, size in enumerate(sorted(len(text) for _, text in parts)):
        longest = room // (len(parts) - position)
        if size > longest:
            break
        room -= size
    return [(label, _without_middle(text, longest)) for label, text in parts]


def _without_middle(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    end = max(1, longest // 2)
    return f"{text[:end]}\n[{len(text) - 2 * end:,} characters are left out]\n{text[-end:]}"


def _size(parts: Parts) -> int:
    return sum(len(text) for _, text in parts)
