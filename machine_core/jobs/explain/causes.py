"""Failed runs, or errors, have one cause if they read alike without their particulars. No model is needed for this."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import groupby
from statistics import median_high
from typing import NamedTuple

from machine_core.jobs.explain.signs import Sign

_GAP = "…"
_RARER = 8  # A word is a particular if so many times fewer cases have it than have the words around it.
# A value is what stands in quotes or brackets, or follows a word of an assertion, as in "Expected Paris, got Rome".
_VALUE = re.compile(
    r"(?P<lead>(?:^|[;,:] (?:but )?|does not )(?:answered|expected|got|hold):? )"
    r".+?(?=[;,] (?:but )?(?:expected|got)\b|$)"
    r"""|(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`|“[^”]*”)(?!\w)|\[[^\[\]]*\]|\{[^{}]*\}""",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w(?:[\w./\\@'’-]*\w)?|…")
_IS_PARTICULAR = re.compile(r"\d|[/\\@…]").search
_GAPS = re.compile(r"…(?:[\s,.:$%#/-]*…)+")


class FailedRun(NamedTuple):
    run: str
    case: str
    signs: tuple[Sign, ...]
    evidence: str


def causes_of(failed: Sequence[FailedRun]) -> dict[str, tuple[str, ...]]:
    """Give a cause for each sign of each run, by the run's id. The order of the runs makes no difference."""
    cases = defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for one in failed:
        for heading, detail in one.signs:
            cases[heading][detail].add(one.case)
    wording = {heading: _wordings(heading, by_detail) for heading, by_detail in cases.items()}
    return {one.run: tuple(wording[heading][detail] for heading, detail in one.signs) for one in failed}


def causes_of_errors(counts: Mapping[str, int]) -> dict[str, str]:
    """Give each error's cause. That keeps the words which its errors share, and has gaps for the others.

    What stands before the first colon is our own wording, such as a provider and its status, so it must match exactly.
    """
    words = {error: set(_WORD.findall(error)) for error in counts}
    spread = Counter[str]()
    for error, count in counts.items():
        spread.update(dict.fromkeys(words[error], count))
    alike = defaultdict[tuple[str, str], list[str]](list)
    for error in counts:
        heading, colon, _ = error.partition(": ")
        alike[heading if colon else "", _pattern(error, spread) or error].append(error)
    named = dict[str, str]()
    for errors in alike.values():
        shared = set.intersection(*(words[error] for error in errors))
        named |= dict.fromkeys(errors, _with_gaps(min(errors), shared) if errors[1:] else errors[0])
    return named


def _wordings(heading: str, cases: Mapping[str, set[str]]) -> dict[str, str]:
    """Name the cause for each detail under one heading. `cases` holds those that have each detail."""
    plain = {detail: _VALUE.sub(lambda value: (value["lead"] or "") + _GAP, detail) for detail in cases}
    spread = _cases_by_word((case, plain[detail]) for detail, own in cases.items() for case in own)
    patterns = {text: _pattern(text, spread) for text in set(plain.values())}
    alike = defaultdict[str, list[str]](list)
    for detail, text in plain.items():
        alike[patterns[text]].append(detail)
    named = dict[str, str]()
    for pattern, details in alike.items():
        if pattern and len({case for detail in details for case in cases[detail]}) > 1:
            named |= dict.fromkeys(details, f"{heading}: {pattern if details[1:] else details[0]}")
    # A judge seldom says the same thing twice, and a group for each of its sentences would explain nothing.
    rest = f"{heading}: other reasons" if named else f"{heading}: no reason repeats" if any(cases) else heading
    return {detail: named.get(detail, rest) for detail in cases}


def _cases_by_word(texts: Iterable[tuple[str, str]]) -> Counter[str]:
    """Trials of one case repeat its particulars, so a word counts once for each case."""
    spread = Counter[str]()
    for _, own in groupby(sorted(texts), key=lambda pair: pair[0]):
        spread.update({word for _, text in own for word in _WORD.findall(text)})
    return spread


def _pattern(text: str, spread: Mapping[str, int]) -> str:
    """Put gaps in the place of numbers, paths and rare words. If most words are rare, there is no pattern."""
    if not (words := [word for word in _WORD.findall(text) if not _IS_PARTICULAR(word)]):
        return ""
    fewest = max(2, median_high(spread[word] for word in words) / _RARER)
    if 2 * sum(spread[word] >= fewest for word in words) < len(words):
        return ""
    return _with_gaps(text, {word for word in words if spread[word] >= fewest})


def _with_gaps(text: str, kept: Set[str]) -> str:
    return _GAPS.sub(_GAP, _WORD.sub(lambda word: word[0] if word[0] in kept else _GAP, text))
