"""An expected answer may hold several right ones: a list, a list in a table's cell, or SQuAD's spans."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
        case {"text": str() | list(), "answer_start": _}:  # An export may have made the places floats or texts.
            return True
        case {"text": list(), **places}:
            return all(isinstance(one, list) and all(isinstance(n, int) for n in one) for one in places.values())
    return False


def with_squad_answers(cases: Sequence[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    """SQuAD's `answers` is the expected answer. Another column of that name may hold a question's choices."""

    def answers_of(case: dict[str, Any]) -> Any:
        given = lookup(case["metadata"], "answers") if case.get("metadata") else MISSING
        return literal_in(given) if isinstance(given, str) else given

    has_spans = False
    for case in cases:
        if "expected" in case:
            return cases
        given = answers_of(case)
        has_spans = has_spans or _are_spans(given[0] if isinstance(given, list) and given else given)
    if not has_spans:
        return cases
    return (case if (answers := answers_of(case)) is MISSING else case | {"expected": answers} for case in cases)


def with_lists_marked(
    cases: Sequence[dict[str, Any]], is_table: bool, notify: Callable[[str], None] | None
) -> Iterable[dict[str, Any]]:
    """A table has no other way to hold a list, so there a list of texts is several answers.

    A list of numbers, such as [1, 2], is more often an interval or a program's output. It is several answers only where
    every answer is a list, and some are of texts.
    """
    lists, of_texts, stated, answered = set(), set(), set(), 0
    for position, case in enumerate(cases):
        if not isinstance(expected := case.get("expected"), str):
            continue
        answered += 1
        if expected[:1] in "[{ " and (items := listed_answers(expected)) is not None and _is_flat(items):
            lists.add(position)
            of_texts |= {position} if str in map(type, items) or "{" in expected else set()
            stated |= {position} if stated_form(case.get("metadata", {})) else set()
    if not (several := (lists if of_texts and len(lists) == answered else of_texts) - stated):
        return cases
    if notify:
        found = f"{plural(len(several), 'case')}, such as {excerpt(cases[min(several)]['expected'], 60)}"
        as_list = f"Any item of the expected list is right in {found}. If the list itself is the answer, add a column"
        as_text = f"the expected answer is one text in {found}. If any item of it is right, add a key"
        notify(f'{as_list} "{EXPECTED_IS}" of "text".' if is_table else Caution(f'{as_text} "{EXPECTED_IS}": "list".'))
    marked = several if is_table else ()
    return (with_metadata(case, EXPECTED_IS, "list") if n in marked else case for n, case in enumerate(cases))


def with_metadata(case: dict[str, Any], key: str, value: str) -> dict[str, Any]:
    return case | {"metadata": case.get("metadata", {}) | {key: value}}


def _is_flat(items: list[Any]) -> bool:
    return not any(isinstance(item, list | dict) for item in items)
