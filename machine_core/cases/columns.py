"""These rules say which of a case's columns, or keys, holds what."""

import shlex
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypedDict

from machine_core.cases.choices import WAYS
from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.cases.problem_parts import choice_columns, is_part, may_be_a_choice
from machine_core.cases.template import CHOICE_COLUMNS, MISSING, Template, folded, lookup, names_in
from machine_core.records.environment import Environment
from machine_core.records.errors import Caution

_USUAL_NAMES = {"input": ("input", "question", "prompt"), "expected": ("expected", "target", "answer", "ideal")}
_STRUCTURED = (
    *("files", "metadata", "test", "solution", "hidden", "hidden_test"),
    *("environment", "fix_commit", "harbor", "swe_bench"),
)
_CHAT_NAMES = ("messages", "turns", "conversations")  # the input, where no usual name is there
_TEXT_NAMES = ("text", "sentence")  # the input of a classification set, which has its answer under one of the next
_LABEL_NAMES = ("label", "category", "class", "intent", "sentiment")
_PARTS_OF_AN_ENVIRONMENT = {"repo", "setup", "image", "dockerfile"}

# The file's own names for the plain fields, for the structured ones, and for what goes to metadata.
Layout = tuple[dict[str, str], dict[str, str], list[str]]


class Reading(TypedDict, total=False):
    """A person says these things of a file's columns."""

    input_field: str | None
    expected_field: str | None
    input_template: str | None
    columns: str | Sequence[str] | None  # for a table without a header
    choices_from: int | str | None  # how answers name choices: by a number from 0 or 1, by "letter", or by "text"


class Columns:
    def __init__(
        self,
        input_field: str | None = None,
        expected_field: str | None = None,
        input_template: str | None = None,
        columns: str | Sequence[str] | None = None,
        choices_from: int | str | None = None,
    ) -> None:
        if input_field and input_template:
            raise CaseFileError("--input-field and --input-template both give the input. Keep one.")
        self.choices_from = "" if choices_from is None else str(choices_from)
        if self.choices_from not in ("", *WAYS):
            raise CaseFileError(f"choices_from is {choices_from!r}. Give one of {', '.join(WAYS)}.")
        self.header = columns.split(",") if isinstance(columns, str) else list(columns or ())
        self.template = Template(input_template, _is_optional) if input_template else None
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

    def fields_among(self, names: Collection[str]) -> set[str]:
        known = (name for name in map(folded, names) if name in self._fields or name in self._sources)
        found = {"input" if name in self._sources else self._fields[name] for name in known}
        return found | _classified(names).keys() if self.are_usual else found

    def derived(self, row: dict[str, Any]) -> dict[str, Any]:
        """Give the row, with a column for each field that a template or a dotted name gives."""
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
        choices = choice_columns(others)
        parts = (name for name in others if is_part(name) or name in choices.values())
        if unused := [name for name in parts if folded(name) not in self._sources]:
            instead = ", in place of --input-field" if "input" in self._chosen and not self.template else ""
            option = f"--input-template {shlex.quote(self._template_with(unused, choices))}"
            notify(Caution(f"the model will not see {quoted(*unused)}. If it should{instead}: {option}"))

    def _template_with(self, unused: list[str], choices: dict[str, str]) -> str:
        """The choices come last, each after its letter. Those that the present template has are moved there."""
        lines = self.template.lines() if self.template else [_braced(next(iter(self._layouts.values()))[0]["input"])]
        choices = choices if set(unused) & set(choices.values()) else {}
        moved = set(map(folded, choices.values()))
        lines = [line for line in lines if not names_in(line) or set(map(folded, names_in(line))) - moved]
        parts = [name for name in unused if name not in choices.values()]
        lines += map(_braced, sorted(parts, key=lambda name: folded(name).endswith(CHOICE_COLUMNS)))
        return r"\n".join([*lines, *(f"{label}) {_braced(name)}" for label, name in choices.items())])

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
        if "input" not in found | self._chosen:
            found = _classified(names) | found
        if "input" not in found:
            wanted = f"column {quoted(self._chosen['input'])}" if "input" in self._chosen else "input column"
            remedy = "Choose one with --input-field or --input-template. If there is no header row, give --columns."
            raise CaseFileError(f"there is no {wanted} among {quoted(*names) or 'no columns'}. {remedy}", line)
        others = [name for name in names if name not in found.values()]
        structured = {field: found.pop(field) for field in _STRUCTURED if field in found}
        return self._layouts.setdefault(names, (found, structured, others))

    def require_chosen(self) -> None:
        """Some cases may lack a chosen column. When all do, its name is mistyped."""
        if self.template:
            own = (name for name in next(iter(self._layouts)) if name != self._chosen["input"])
            self.template.require_names_among(own)
        if "expected" in self._chosen and not any("expected" in plain for plain, _, _ in self._layouts.values()):
            wanted, names = quoted(self._chosen["expected"]), quoted(*next(iter(self._layouts)))
            raise CaseFileError(f"there is no column {wanted} among {names}. Correct --expected-field.")


def _classified(names: Collection[str]) -> dict[str, str]:
    """Give the fields of a row that holds one text and one label."""
    texts, labels = ([name for name in names if folded(name) in usual] for usual in (_TEXT_NAMES, _LABEL_NAMES))
    return {"input": texts[0], "expected": labels[0]} if len(texts) == len(labels) == 1 else {}


def _is_optional(name: str) -> bool:
    return (is_part(name) or may_be_a_choice(name)) and folded(name) not in _USUAL_NAMES["input"]


def _braced(name: str) -> str:
    return "{{" + name + "}}"
