"""An expected answer may hold several right ones: a list, a list in a table's cell, or SQuAD's spans."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from machine_core.cases.template import MISSING, literal_in, lookup
from machine_core.records.errors import Caution
from machine_core.records.text import excerpt, plural

EXPECTED_IS = "expected_is"  # in a case's metadata: whether a text such as ["a", "b"] is a "list" or one "text"


def listed_answers(expected: object) -> list[Any] | None:
    """Return None if it lists none. An empty list is that of an unanswerable question."""
    match literal_in(expected) if isinstance(expected, str) else expected:
        case dict(spans) if _are_spans(spans):
            return spans["text"] if isinstance(spans["text"], list) else [spans["text"]]
        case list(items):
            return [item["text"] if _are_spans(item) else item for item in items]
    return None


def stated_form(metadata: Mapping[str, Any]) -> str:
    return "" if (form := lookup(metadata, EXPECTED_IS)) is MISSING else str(form).strip().lower()


def _are_spans(value: object) -> bool:
    """SQuAD gives texts, and nothing else but their places."""
    match value:
        case {"text": list(), **places}:
            return all(isinstance(one, list) and all(isinstance(n, int) for n in one) for one in places.values())
        case {"text": str(), "answer_start": int()}:
            return True
    return False


def take_squad_answers(cases: Sequence[dict[str, Any]]) -> None:
    """SQuAD's `answers` is the expected answer. Another column of that name may hold a question's choices."""
    if any("expected" in case for case in cases):
        return
    given = [lookup(case["metadata"], "answers") if case.get("metadata") else MISSING for case in cases]
    values = (literal_in(one) if isinstance(one, str) else one for one in given)
    if any(_are_spans(value[0] if isinstance(value, list) and value else value) for value in values):
        for case, answers in zip(cases, given, strict=True):
            if answers is not MISSING:
                case["expected"] = literal_in(answers) if isinstance(answers, str) else answers


def mark_lists(cases: Sequence[dict[str, Any]], is_table: bool, notify: Callable[[str], None] | None) -> None:
    """A table has no other way to hold a list, so there a list of texts is several answers.

    A list of numbers, such as [1, 2], is more often an interval or a program's output. It is several answers only where
    every answer is a list, and some are of texts.
    """
    answered = [case for case in cases if isinstance(case.get("expected"), str)]
    listed = ((case, listed_answers(case["expected"])) for case in answered if case["expected"][:1] in "[{ ")
    lists = [(case, items) for case, items in listed if items is not None and _is_flat(items)]
    of_texts = [case for case, items in lists if str in map(type, items) or "{" in case["expected"]]
    several = [case for case, _ in lists] if of_texts and len(lists) == len(answered) else of_texts
    if not (several := [case for case in several if not stated_form(case.get("metadata", {}))]):
        return
    for case in several if is_table else ():
        case["metadata"] = case.get("metadata", {}) | {EXPECTED_IS: "list"}
    if notify:
        found = f"{plural(len(several), 'case')}, such as {excerpt(several[0]['expected'], 60)}"
        as_list = f"Any item of the expected list is right in {found}. If the list itself is the answer, add a column"
        as_text = f"the expected answer is one text in {found}. If any item of it is right, add a key"
        notify(f'{as_list} "{EXPECTED_IS}" of "text".' if is_table else Caution(f'{as_text} "{EXPECTED_IS}": "list".'))


def _is_flat(items: list[Any]) -> bool:
    return not any(isinstance(item, list | dict) for item in items)
