"""Choosing among good cases: no two alike, and the held-out ones spread over the topics."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from machine_core.improve.gate.overlap import plain
from machine_core.records.case import Case
from machine_core.sandbox.test_runners.project import is_test_file

TOPIC = "topic"  # the key in a case's metadata
NEAR_DUPLICATE = "It is a near-duplicate of another case"

_ALIKE = 0.7


class Distinct:
    """No two of these cases are near-duplicates."""

    def __init__(self, known: Sequence[Case]) -> None:
        self._inputs = {plain(case.input) for case in known}
        self._phrases = [_phrases(case) for case in known]

    def admit(self, case: Case) -> bool:
        own = _phrases(case)
        is_like_another = any(len(own & other) >= _ALIKE * len(own | other) for other in self._phrases)
        if is_like_another or plain(case.input) in self._inputs:
            return False
        self._inputs.add(plain(case.input))
        self._phrases.append(own)
        return True


def _phrases(case: Case) -> set[tuple[str, str]]:
    """Pair neighbouring words, with all numbers alike. A code case is known by its code, whatever the request."""
    code = [text for path, text in (*case.files.items(), *case.solution.items()) if not is_test_file(path, case)]
    text = re.sub(r"\d+(?:[.,]\d+)*", "0", "\n".join(code or [case.input]).casefold())
    # Scripts that put no spaces between words are taken a character at a time.
    return set(pairwise(["", *re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+", text), ""]))


def split(cases: Sequence[Case], train: int, held_out: int) -> tuple[list[Case], list[Case]]:
    """Split into training and held-out cases. Of too few, each side gets its share, and at least one."""
    by_topic: dict[str, list[Case]] = {}
    for case in cases:
        by_topic.setdefault(case.metadata[TOPIC], []).append(case)
    # The fullest topics go first, since they have cases left for training.
    rounds = zip_longest(*sorted(by_topic.values(), key=len, reverse=True))
    dealt = [case for one_of_each in rounds for case in one_of_each if case][: train + held_out]
    share = min(max(round(len(dealt) * held_out / (train + held_out)), 1), len(dealt) - 1)
    return dealt[share:], dealt[:share]
