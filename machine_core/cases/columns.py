"""Which of a case's columns, or keys, holds what."""

from collections.abc import Iterable

from machine_core.cases.errors import CaseFileError, quoted

_USUAL_NAMES = {"input": ("input", "question", "prompt"), "expected": ("expected", "target", "answer", "ideal")}
_STRUCTURED = ("files", "metadata", "test", "solution", "hidden", "hidden_test")

# The file's own names for the plain fields, for the structured ones, and for what goes to metadata.
Layout = tuple[dict[str, str], dict[str, str], list[str]]


class Columns:
    def __init__(self, input_field: str | None = None, expected_field: str | None = None) -> None:
        self._chosen = {field: name for field, name in (("input", input_field), ("expected", expected_field)) if name}
        usual = _USUAL_NAMES | {field: (field,) for field in ("id", "input_messages", "follow_ups", *_STRUCTURED)}
        self._fields = {name: field for field in usual.keys() - self._chosen.keys() for name in usual[field]}
        self._fields |= {_folded(name): field for field, name in self._chosen.items()}
        self.input_name = input_field or "input"
        self._layouts: dict[tuple[str, ...], Layout] = {}

    def fields_among(self, names: Iterable[str]) -> set[str]:
        return {self._fields[name] for name in map(_folded, names) if name in self._fields}

    def layout(self, names: tuple[str, ...], line: int | None = None) -> Layout:
        if names in self._layouts:
            return self._layouts[names]
        found = {field: name for field, name in self._chosen.items() if name in names}
        for name in names:
            field = self._fields.get(_folded(name))
            if field and self._chosen.get(field) not in names and found.setdefault(field, name) != name:
                remedy = f"Choose one with --{field}-field, or rename one" if field in _USUAL_NAMES else "Keep one"
                raise CaseFileError(f"the {field} could be any of {quoted(found[field], name)}. {remedy}.", line)
        if "input" not in found:
            wanted = f"column {quoted(self._chosen['input'])}" if "input" in self._chosen else "input column"
            remedy = "Name one input, question or prompt in a header row, or choose one with --input-field."
            raise CaseFileError(f"there is no {wanted} among {quoted(*names) or 'no columns'}. {remedy}", line)
        others = [name for name in names if name not in found.values()]
        structured = {field: found.pop(field) for field in _STRUCTURED if field in found}
        return self._layouts.setdefault(names, (found, structured, others))

    def require_chosen_expected(self) -> None:
        """Some cases may lack the chosen column. When all do, its name is mistyped."""
        if "expected" in self._chosen and not any("expected" in plain for plain, _, _ in self._layouts.values()):
            wanted, names = quoted(self._chosen["expected"]), quoted(*next(iter(self._layouts)))
            raise CaseFileError(f"there is no column {wanted} among {names}. Correct --expected-field.")


def _folded(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split()).casefold()
