"""Which of a case's columns, or keys, holds what."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from machine_core.cases.errors import CaseFileError, quoted
from machine_core.cases.template import MISSING, Template, folded, lookup
from machine_core.records.environment import Environment
from machine_core.records.notices import Caution

_USUAL_NAMES = {"input": ("input", "question", "prompt"), "expected": ("expected", "target", "answer", "ideal")}
_STRUCTURED = ("files", "metadata", "test", "solution", "hidden", "hidden_test", "environment", "harbor", "swe_bench")
_CHAT_NAMES = ("messages", "turns", "conversations")  # the input, where no usual name is there
_PARTS_OF_A_PROBLEM = {"choices", "options", "endings", "a", "option_a", "context", "body", "passage", "instruction"}
_PARTS_OF_AN_ENVIRONMENT = {"repo", "setup", "image", "dockerfile"}

# The file's own names for the plain fields, for the structured ones, and for what goes to metadata.
Layout = tuple[dict[str, str], dict[str, str], list[str]]


class Reading(TypedDict, total=False):
    """What a person says of a file's columns."""

    input_field: str | None
    expected_field: str | None
    input_template: str | None
    columns: str | Sequence[str] | None  # for a table without a header
    choices_from: int | None  # the number of the first choice, where answers are numbers


class Columns:
    def __init__(
        self,
        input_field: str | None = None,
        expected_field: str | None = None,
        input_template: str | None = None,
        columns: str | Sequence[str] | None = None,
        choices_from: int | None = None,
    ) -> None:
        if input_field and input_template:
            raise CaseFileError("--input-field and --input-template both give the input. Keep one.")
        self.header = columns.split(",") if isinstance(columns, str) else list(columns or ())
        self.template = Template(input_template) if input_template else None
        input_field = input_template or input_field  # the built input is kept under the template itself
        self._chosen = {field: name for field, name in (("input", input_field), ("expected", expected_field)) if name}
        usual = _USUAL_NAMES | {field: (field,) for field in ("id", "input_messages", "follow_ups", *_STRUCTURED)}
        self._fields = {name: field for field in usual.keys() - self._chosen.keys() for name in usual[field]}
        self._fields |= {folded(name): field for field, name in self._chosen.items()}
        sources = self.template.names if self.template else [input_field] if input_field else _CHAT_NAMES
        self._sources = {folded(part) for name in sources for part in (name, name.partition(".")[0])}
        self.input_name = "input" if self.template else input_field or "input"
        self.environments: dict[str, Environment] = {}  # by what was written, so that a folder is packed once
        self._layouts: dict[tuple[str, ...], Layout] = {}

    @property
    def are_usual(self) -> bool:
        return "input" not in self._chosen

    def is_chosen(self, name: str) -> bool:
        return name in self._chosen.values() or folded(name) in self._sources

    def fields_among(self, names: Iterable[str]) -> set[str]:
        known = (name for name in map(folded, names) if name in self._fields or name in self._sources)
        return {"input" if name in self._sources else self._fields[name] for name in known}

    def derived(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row, with a column for each field that a template or a dotted name gives."""
        for field, name in self._chosen.items():
            if field == "input" and self.template:
                row = row | {name: self.template.filled(row)}
            elif "." in name and folded(name) not in map(folded, row) and (value := lookup(row, name)) is not MISSING:
                row = row | {name: value}
        return row

    def warn_of_unused(self, notify: Callable[[str], None]) -> None:
        others = dict.fromkeys(name for _, _, names in self._layouts.values() for name in names)
        is_code = any(structured.keys() & {"files", "hidden"} for _, structured, _ in self._layouts.values())
        has_one = any("environment" in structured for _, structured, _ in self._layouts.values())
        if is_code and not has_one and (loose := [name for name in others if folded(name) in _PARTS_OF_AN_ENVIRONMENT]):
            notify(Caution(f'{quoted(*loose)} is only metadata. To run in it, move it into an "environment" object.'))
        if unused := [name for name in others if folded(name) in _PARTS_OF_A_PROBLEM - self._sources]:
            source = self._chosen["input"] if self.template else _braced(next(iter(self._layouts.values()))[0]["input"])
            template = "\\n".join([source, *map(_braced, unused)])
            notify(Caution(f"the model will not see {quoted(*unused)}. If it should: --input-template '{template}'"))

    def layout(self, names: tuple[str, ...], line: int | None = None) -> Layout:
        if names in self._layouts:
            return self._layouts[names]
        found = {field: name for field, name in self._chosen.items() if name in names}
        for name in names:
            field = self._fields.get(folded(name))
            if field and self._chosen.get(field) not in names and found.setdefault(field, name) != name:
                remedy = f"Choose one with --{field}-field, or rename one" if field in _USUAL_NAMES else "Keep one"
                raise CaseFileError(f"the {field} could be any of {quoted(found[field], name)}. {remedy}.", line)
        if "input" not in found | self._chosen and (chats := [name for name in names if folded(name) in _CHAT_NAMES]):
            found["input"] = chats[0]
        if "input" not in found:
            wanted = f"column {quoted(self._chosen['input'])}" if "input" in self._chosen else "input column"
            remedy = "Choose one with --input-field or --input-template. If there is no header row, give --columns."
            raise CaseFileError(f"there is no {wanted} among {quoted(*names) or 'no columns'}. {remedy}", line)
        others = [name for name in names if name not in found.values()]
        structured = {field: found.pop(field) for field in _STRUCTURED if field in found}
        return self._layouts.setdefault(names, (found, structured, others))

    def require_chosen_expected(self) -> None:
        """Some cases may lack the chosen column. When all do, its name is mistyped."""
        if "expected" in self._chosen and not any("expected" in plain for plain, _, _ in self._layouts.values()):
            wanted, names = quoted(self._chosen["expected"]), quoted(*next(iter(self._layouts)))
            raise CaseFileError(f"there is no column {wanted} among {names}. Correct --expected-field.")


def _braced(name: str) -> str:
    return "{{" + name + "}}"
