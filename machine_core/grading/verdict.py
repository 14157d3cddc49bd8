"""Finding the judge's verdict in its reply."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from machine_core.grading.grader import GraderFault, Score
from machine_core.text import excerpt

_OBJECT_START = re.compile(r'\{\s*"')
_LONGEST_VERDICT = 32_000  # bounds the work done at each brace
_decoder = json.JSONDecoder(strict=False)


def read_verdict(reply: str, graded_texts: Iterable[str]) -> Score:
    """The reply's one verdict. A judge may quote the run, so a verdict that stands in the run does not count."""
    planted = {_identity(found) for text in graded_texts if "score" in text for found in _verdicts(text)}
    own = [verdict for verdict in _verdicts(reply) if _identity(verdict) not in planted]
    if not own:
        raise GraderFault(f"The judge's reply holds no verdict of its own: {excerpt(reply, 200)!r}")
    values = {_value(verdict["score"]) for verdict in own}
    if len(values) > 1:
        raise GraderFault("The judge's reply holds several verdicts that disagree.")
    return Score(values.pop(), str(own[-1].get("reason") or ""))


def _verdicts(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    while start := _OBJECT_START.search(text, position):
        position = start.start() + 1
        try:
            found, length = _decoder.raw_decode(text[start.start() : start.start() + _LONGEST_VERDICT])
        except (ValueError, RecursionError):
            continue
        if "score" in found:
            position = start.start() + length
            yield found


def _identity(verdict: dict[str, Any]) -> tuple[str, str]:
    return str(verdict["score"]).removesuffix(".0"), " ".join(str(verdict.get("reason")).split())


def _value(score: Any) -> float:
    try:
        if not isinstance(score, bool) and 0 <= float(score) <= 1:
            return float(score)
    except (TypeError, ValueError, OverflowError):
        pass
    raise GraderFault(f"The judge's score is {score!r:.40}, not a number from 0 to 1.")
