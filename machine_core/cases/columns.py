"""Which of a case's columns, or keys, holds what."""

from collections.abc import Sequence
from typing import NamedTuple

from machine_core.cases.problems import Problem, listed, quoted

_INPUT_NAMES = ("input", "question", "prompt")
_EXPECTED_NAMES = ("expected", "target", "answer", "ideal")
_STRUCTURED_NAMES = ("files", "metadata", "test", "solution", "hidden", "hidden_test")


class Layout(NamedTuple):
    """The column, as the file spells it, for each field of a case."""

    input: str
    expected: str | None
    id: str | None
    structured: dict[str, str]
    others: list[str]


class Columns:
    """Matches the columns of one set of cases against the usual names, or against those the user chose."""

    def __init__(self, input_field: str | None = None, expected_field: str | None = None) -> None:
        chosen = {_folded(name) for name in (input_field, expected_field) if name}
        self._input_field = input_field
        self._expected_field = expected_field
        self._inputs = [_folded(input_field)] if input_field else [n for n in _INPUT_NAMES if n not in chosen]
        self._expected = (
            [_folded(expected_field)] if expected_field else [n for n in _EXPECTED_NAMES if n not in chosen]
        )
        self._known = {*self._inputs, *self._expected, "id", *_STRUCTURED_NAMES}
        self._layouts: dict[tuple[str, ...], Layout] = {}

    def has_input(self, names: Sequence[str]) -> bool:
        return any(_folded(name) in self._inputs for name in names)

    def count_known(self, names: Sequence[str]) -> int:
        return len(self._known.intersection(map(_folded, names)))

    def layout(self, names: tuple[str, ...]) -> Layout:
        if names not in self._layouts:
            self._layouts[names] = self._match(names)
        return self._layouts[names]

    def require_chosen_expected(self) -> None:
        """Some cases may lack the chosen column. When all do, its name is mistyped."""
        if self._expected_field and not any(layout.expected for layout in self._layouts.values()):
            found = f" The columns are {listed(next(iter(self._layouts)))}." if self._layouts else ""
            raise Problem(f"no column is named {quoted(self._expected_field)}.{found} Correct --expected-field.")

    def _match(self, names: tuple[str, ...]) -> Layout:
        input_name = _pick(names, self._inputs, self._input_field, "the input", "--input-field")
        if input_name is None:
            raise self._no_input(names)
        expected = _pick(names, self._expected, self._expected_field, "the expected answer", "--expected-field")
        rest = [name for name in names if name not in (input_name, expected)]
        own = {
            field: name
            for field in ("id", *_STRUCTURED_NAMES)
            if (name := _pick(rest, [field], None, f"the {field}", None))
        }
        others = [name for name in rest if name not in own.values()]
        return Layout(input_name, expected, own.pop("id", None), own, others)

    def _no_input(self, names: Sequence[str]) -> Problem:
        found = f"among {listed(names)}" if names else "in an empty case"
        if self._input_field:
            return Problem(f"there is no column {quoted(self._input_field)} {found}. Correct --input-field.")
        return Problem(
            f"there is no input column {found}. "
            "Name one input, question or prompt (in a table, in a header row), or choose one with --input-field."
        )


def _pick(names: Sequence[str], wanted: list[str], chosen: str | None, role: str, option: str | None) -> str | None:
    if chosen in names:
        return chosen
    matches = [name for name in names if _folded(name) in wanted]
    if len(matches) > 1:
        remedy = f"Choose one with {option}, or rename the others." if option else "Keep one."
        raise Problem(f"{role} could be any of {listed(matches)}. {remedy}")
    return matches[0] if matches else None


def _folded(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split()).casefold()
