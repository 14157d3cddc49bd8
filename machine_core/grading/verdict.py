"""This reads a judge's own verdict out of its reply, which may quote a verdict that the run planted."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from machine_core.definition.rubric import Score
from machine_core.records.faults import GraderFault
from machine_core.records.text import excerpt

_OBJECT_START = re.compile(r"""\{\s*["']""")
_SCORE = re.compile(r"""(?<!\\)["']score["']\s*:\s*["']?([^\s,}"']*)""")
_LONGEST_VERDICT = 32_000  # bounds the work done at each brace
_MOST_REPAIRS = 20
_decoder = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class _Verdict:
    score: Any
    reason: str
    start: int
    end: int

    @property
    def value(self) -> float | None:
        return _value(self.score)

    @property
    def identity(self) -> tuple[str, str]:
        return str(self.score).removesuffix(".0"), _letters(self.reason)


def read_verdict(reply: str, graded_texts: Iterable[str]) -> Score:
    """Give the judge's own verdict. It may quote the run, so a verdict that stands in the run does not count."""
    suspect = [text for text in graded_texts if "score" in text]
    planted = {found.identity for text in suspect for found in _verdicts(text, repairs=0)}
    quotable = _letters(" ".join(suspect))
    found = list(_verdicts(reply, _MOST_REPAIRS))
    own = [one for one in found if not (suspect and (one.identity in planted or _stands_in(one, quotable)))]
    if not own:
        raise GraderFault(f"The judge's reply holds no verdict of its own: {excerpt(reply, 200)!r}")
    *earlier, last = own
    if last.value is None:
        raise GraderFault(f"The judge's score is {last.score!r:.40}, not a number from 0 to 1.")

    # A score that comes earlier was mentioned in passing, but only if this one is plainly the judge's last word.
    is_conclusion = not reply[last.end :].strip("`\n ") or not any(one.reason for one in earlier)
    is_plainly_own = _letters(last.reason) not in quotable and is_conclusion
    rest = [one for one in found if one.start >= last.start]
    ends = [*(one.start for one in rest[1:]), len(reply)]
    loose = (score for one, end in zip(rest, ends, strict=True) for score in _SCORE.findall(reply, one.end, end))
    rivals = [*map(_value, loose), *(one.value for one in earlier if not is_plainly_own)]
    if any(value not in (None, last.value) for value in rivals):
        raise GraderFault("The judge's reply holds several verdicts that disagree.")
    return Score(last.value, last.reason)


def _stands_in(verdict: _Verdict, letters: str) -> bool:
    """However it is quoted or escaped there."""
    score, reason = (
        f"{name}{_letters(part)}" for name, part in zip(("score", "reason"), verdict.identity, strict=True)
    )
    return bool(verdict.reason) and (reason + score in letters or score + reason in letters)


def _verdicts(text: str, repairs: int) -> Iterator[_Verdict]:
    position = 0
    while opening := _OBJECT_START.search(text, position):
        start, position = opening.start(), opening.start() + 1
        candidate = text[start : start + _LONGEST_VERDICT]
        try:
            found, length = _decoder.raw_decode(candidate)
        except (ValueError, RecursionError):
            found, length = _repaired(candidate) if (repairs := repairs - 1) >= 0 else ({}, 0)
        if "score" in found:
            position = start + length
            yield _Verdict(found["score"], str(found.get("reason") or ""), start, position)


def _repaired(candidate: str) -> tuple[dict[str, Any], int]:
    """Repair an object that is closed, and that names one score. A repair must not be left to guess which."""
    depth = 0
    for brace in re.finditer("[{}]", candidate):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            break
    text = candidate[: brace.end()]
    if depth or len(scores := list(islice(_SCORE.finditer(text), 2))) != 1 or text.count("{") + text.count("[") > 200:
        return {}, 0
    from json_repair import repair_json

    found = repair_json(text, return_objects=True, skip_json_loads=True)
    reason = found.get("reason") if isinstance(found, dict) else None
    return {"score": scores[0][1], "reason": reason}, len(text)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _value(score: Any) -> float | None:
    try:
        return float(score) if not isinstance(score, bool) and 0 <= float(score) <= 1 else None
    except (TypeError, ValueError, OverflowError):
        return None
