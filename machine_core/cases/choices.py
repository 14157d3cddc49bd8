"""A case may offer lettered choices, of which its expected answer names some.

An answer names them in one of four ways: by letter, by text, or by a number that counts from 0 or from 1. One answer
can often be read in several ways, so the whole file decides, and each such case keeps the way in its metadata.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import combinations, starmap
from string import ascii_uppercase
from typing import Any, Literal, get_args

from machine_core.cases.answers import listed_answers, with_metadata
from machine_core.cases.problem_parts import choice_columns
from machine_core.cases.template import CHOICE_COLUMNS, MISSING, choices_under, folded, lookup
from machine_core.records.case import Case
from machine_core.records.run import Run
from machine_core.records.text import as_text, excerpt, plural

Way = Literal["0", "1", "letter", "text"]
Labels = tuple[str, ...]
Readings = dict[str, Labels]  # what an answer names in each way that it can be read

WAYS: tuple[str, ...] = get_args(Way)
CHOICES_FROM = "choices_from"  # the key in a case's metadata
_UNKNOWN = "unknown"
_COUNTS = {"0", "1"}
_WORDING = {"0": "counting from 0", "1": "counting from 1", "letter": "as a letter", "text": "as a choice's text"}
_TOP_COLUMNS = {top for name in CHOICE_COLUMNS for top in (name, name.partition(".")[0])}
_LISTED = re.compile(r"\n\(?([A-Z])[).](?: +(.*)|(?=\n))")
_BETWEEN_LETTERS = re.compile(r"[\s,;/|&+\u3001\uff0c\[\]]+|\b(?:and|or)\b")
_BETWEEN_NUMBERS = re.compile(r"[\s,;]+")


def offered(input: str, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Give them by label: those of a column, or else the last list in the input that runs A, B and so on."""
    if listed_in_a_column := _in_a_column(metadata):
        return listed_in_a_column
    lines, choices = _LISTED.findall(f"\n{input}"), None
    current: dict[str, str] = {}
    for label, text in lines:
        current = {} if label == "A" else current
        if label == ascii_uppercase[len(current) % 26]:
            current[label] = text
            choices = current if len(current) > 1 else choices
    listed = list(choices.items()) if choices else [line for line in lines if line[1]]
    while listed and not listed[-1][1]:  # a template has room for more choices than this case has
        listed.pop()
    return dict(listed)


def _in_a_column(metadata: Mapping[str, Any]) -> dict[str, str]:
    for name in () if _TOP_COLUMNS.isdisjoint(map(folded, metadata)) else CHOICE_COLUMNS:
        if (value := lookup(metadata, name)) is not MISSING and (choices := choices_under(name, value)):
            return choices
    return {}


def hides_its_choices(case: Case, instructions: str) -> bool:
    """Say whether its columns hold a choice that the model is not told. Files and chats may show them in other ways."""
    if case.files or case.input_messages or case.follow_ups or offered(case.input, {}):
        return False
    one_each = (case.metadata[name] for name in choice_columns(case.metadata).values())
    texts = _in_a_column(case.metadata).values() or [as_text(one) for one in one_each if one is not None]
    told = f"{instructions} {case.input}".casefold()
    return not all(word in told for text in texts for word in text.casefold().split())


def right_choices(case: Case | Run) -> list[str]:
    """Give their labels. The list is empty if the expected answer cannot be read, or could be read in several ways."""
    stated = _stated_way(case.metadata)
    readings = _readings(case.expected, offered(case.input, case.metadata), stated)
    if stated == _UNKNOWN:
        return []
    if not stated:  # as in a case that no file gave, whose numbers count from 0
        readings.pop("1", None)
        if len(readings.get("letter", ())) == 1 or ("0" in readings and isinstance(case.expected, int)):
            readings.pop("text", None)
        elif "text" in readings:
            readings.pop("letter", None)
    meanings = set(readings.values())
    return list(meanings.pop()) if len(meanings) == 1 else []


def with_ways_marked(cases: Sequence[dict[str, Any]], given: str) -> Iterable[dict[str, Any]]:
    """Write the way into each case whose answer is a number or has several meanings. `given` is a person's word."""
    alike = defaultdict[tuple[str, tuple[tuple[str, Labels], ...]], list[int]](list)
    for position, case in enumerate(cases):
        metadata = case.get("metadata", {})
        if case.get("expected") is not None and (choices := offered(case["input"], metadata)):
            every = _readings(case["expected"], choices, "")
            applies = given in every or _narrowed(every, given) != every
            alike[given if applies else _stated_way(metadata), tuple(every.items())].append(position)
    accounts, ways = _accounts(_narrowed(dict(items), stated) for stated, items in alike), dict[int, str]()
    for (stated, items), members in alike.items():
        if _needs_a_way(dict(items)):
            readings = _narrowed(dict(items), stated)
            way = stated if stated in readings or not readings else _way_in(readings, accounts)
            ways |= dict.fromkeys(members, way)

    def marked(position: int, case: dict[str, Any]) -> dict[str, Any]:
        is_stated = position not in ways or _stated_way(case.get("metadata", {})) == ways[position]
        return case if is_stated else with_metadata(case, CHOICES_FROM, ways[position])

    return starmap(marked, enumerate(cases)) if ways else cases


def doubt_about(cases: Callable[[], Iterable[Case]]) -> str | None:
    """Say why some of these cannot be graded, with the remedy. Cases uploaded without a file are checked too."""

    def readings_of(case: Case) -> Readings:
        return _readings(case.expected, offered(case.input, case.metadata), _stated_way(case.metadata))

    accounts, doubtful = _accounts(map(readings_of, cases())), []
    for case in cases():
        if _needs_a_way(readings := readings_of(case)) and _stated_way(case.metadata) not in readings:
            way = _way_in(readings, accounts)
            if way == _UNKNOWN or list(readings[way]) != right_choices(case):
                doubtful.append((readings, f"{case.id} has {excerpt(as_text(case.expected), 60)}"))
    if not doubtful:
        return None
    readings, example = max(doubtful, key=lambda one: len(one[0]))
    meanings = " or ".join(f"{', '.join(labels)} {_WORDING[way]}" for way, labels in readings.items())
    ways = sorted(readings.keys() | (_COUNTS if _COUNTS & readings.keys() else set()))
    return (
        f"cannot tell which choice is right in {plural(len(doubtful), 'case')}: {example}, which is {meanings}, and "
        f"the other answers do not settle it. Add {' or '.join(f'--choices-from {way}' for way in ways)}. "
        f'Or put that value in the file, under a column or key "{CHOICES_FROM}".'
    )


def _stated_way(metadata: Mapping[str, Any]) -> str:
    value = lookup(metadata, CHOICES_FROM)
    way = "" if value is MISSING else as_text(value).strip().lower().removesuffix(".0")
    return way if way in (*WAYS, _UNKNOWN) else ""


def _needs_a_way(readings: Readings) -> bool:
    return len(set(readings.values())) > 1 or bool(_COUNTS & readings.keys())


def _accounts(cases: Iterable[Readings]) -> list[set[str]]:
    """Find the smallest sets of ways that read every case. No file counts from both 0 and 1."""
    needs = {frozenset(readings) for readings in cases if readings}
    for size in range(1, len(WAYS)):
        possible = (ways for ways in map(set, combinations(WAYS, size)) if not ways >= _COUNTS)
        if fitting := [ways for ways in possible if all(ways & need for need in needs)]:
            return fitting
    return []


def _way_in(readings: Readings, accounts: Sequence[Collection[str]]) -> str:
    ways = [way for way in readings if any(way in account for account in accounts)]
    return ways[0] if len({readings[way] for way in ways}) == 1 else _UNKNOWN


def _narrowed(readings: Readings, stated: str) -> Readings:
    """A file may give some answers as numbers and others as letters, so a stated way binds only where it applies."""
    if stated in readings:
        return {stated: readings[stated]}
    return {way: labels for way, labels in readings.items() if not {way, stated} <= _COUNTS}


def _readings(expected: object, choices: Mapping[str, str], stated: str) -> Readings:
    whole = as_text(expected).strip()
    items = [whole] if (listed := listed_answers(expected)) is None else [as_text(item).strip() for item in listed]
    found = {"letter": _by_letter(items, choices), "text": _by_text([whole], choices) or _by_text(items, choices)}
    if not found["letter"]:  # a choice's own label may be a number
        found |= {way: _by_number(items, list(choices), int(way)) for way in ("0", "1")}
    return _narrowed({way: tuple(sorted(set(labels))) for way, labels in found.items() if labels}, stated)


def _by_letter(items: list[str], choices: Mapping[str, str]) -> list[str]:
    labels = []
    for word in (word.strip("().") for item in items for word in _BETWEEN_LETTERS.split(item) if word):
        if word.upper() in choices or (not choices and re.fullmatch("[A-Za-z]", word)):
            labels.append(word.upper())
        elif word.isalpha() and list(word) == sorted(set(word) & set(choices or "ABCDEFGHIJ")):  # as in AC
            labels += word
        else:
            return []
    return labels


def _by_text(items: list[str], choices: Mapping[str, str]) -> list[str]:
    named = [[label for label, text in choices.items() if text.strip() == item] for item in items]
    return [label for labels in named for label in labels] if all(named) else []


def _by_number(items: list[str], labels: list[str], first: int) -> list[str]:
    numbered = {str(number): label for number, label in enumerate(labels, first)}
    words = [word.removesuffix(".0") for item in items for word in _BETWEEN_NUMBERS.split(item)]
    return [numbered[word] for word in words] if all(word in numbered for word in words) else []
