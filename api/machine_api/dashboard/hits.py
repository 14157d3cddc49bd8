"""A search's hit is shown in its place on the run's page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from machine_api.dashboard.parts import FileChange, Part
from machine_api.service.searching import Phrase


@dataclass(frozen=True)
class Hit:
    place: int | str  # a part's number, or the criterion whose grader gave the reason
    start: int
    end: int


def first_hit(text: str, parts: Sequence[Part | FileChange], reasons: Mapping[str, str]) -> Hit | None:
    searched = [(number, part.text) for number, part in enumerate(parts) if _is_searched(part)]
    places: list[tuple[int | str, str]] = [*searched, *reasons.items()]
    # A call's nested arguments are shown as JSON.
    for phrase in map(Phrase, dict.fromkeys([text, json.dumps(text, ensure_ascii=False)[1:-1]])):
        for place, said in places:
            if span := phrase.span_in(said):
                return Hit(place, *span)
    return None


def _is_searched(part: Part | FileChange) -> bool:
    return part.kind not in ("expected", "diff") and part.label != "Instructions"
