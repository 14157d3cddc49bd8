"""A file, or some Python values, become a checked list of cases, of which a job may choose some."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Unpack

from machine_core.cases.answers import with_lists_marked, with_squad_answers
from machine_core.cases.choices import with_ways_marked
from machine_core.cases.columns import Columns, Reading
from machine_core.cases.decoding import read_bytes, read_text, text_in_pieces
from machine_core.cases.fields import Fields, as_command, as_files, case_fields, image_urls, with_ids
from machine_core.cases.json_format import json_documents, json_in_pieces
from machine_core.cases.nodes import CaseFileError, Node, Spool, checked_json, quoted, reported, too_many
from machine_core.cases.shelf import Shelf, shelved
from machine_core.cases.swe_bench import is_instance
from machine_core.cases.tables import table_cases
from machine_core.cases.template import MISSING, lookup
from machine_core.cases.typed_formats import frame_cases, parquet_cases, require_parquet_within_limits
from machine_core.records.case import Case, Command
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_CASE_SET_BYTES, MAX_CASES
from machine_core.records.text import as_text, both_ends, excerpt

if TYPE_CHECKING:
    from machine_core.cases.bfcl import BfclRows

_SHAPE = 'Map each case\'s id or input to {"files": {...}, "command": "...", "args": [...]}.'

_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t,;|"}  # Excel names its tab-separated files .txt
_TABLES = (*_DELIMITERS, ".xlsx")
_PREVIEW = 1500
TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", *_DELIMITERS)
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet", *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES))

Notify = Callable[[str], None]


def attach_hidden(cases: Sequence[Case], path: Path) -> Sequence[Case]:
    """Give the same cases, with the hidden tests that the file gives for their id or, failing that, their input."""
    documents, entries = json_documents(read_text(path)), {}
    with reported(path):
        if len(found := list(documents)) != 1 or not isinstance(found[0].value, dict):
            raise CaseFileError(f"the file must hold one JSON object, with no key twice. {_SHAPE}")
        for key, (entry, line, _) in zip(found[0].value, found[0].parts(), strict=True):
            if not isinstance(entry, dict) or not entry or entry.keys() - {"files", "command", "args", "junit"}:
                raise CaseFileError(f"the entry {quoted(key)} has the wrong form. {_SHAPE}", line)
            checked_json(entry, line)
            files = as_files(entry.pop("files", {}), f"files of {quoted(key)}")
            entries[key] = files, as_command(entry, f"the entry {quoted(key)}") if any(entry.values()) else None
        entries = {key.strip(): entry for key, entry in entries.items()} | entries  # a table's cells lose their padding

        def attached(case: Case) -> Case:
            files, test = entries.get(case.id) or entries.get(case.input) or entries.get(case.input.strip(), ({}, None))
            if case.hidden | files != files | case.hidden or (test and case.hidden_test not in (None, test)):
                raise CaseFileError(f"the case {quoted(case.id)} has other hidden tests of its own. Keep one version.")
            update = {"hidden": case.hidden | files, "hidden_test": test or case.hidden_test}
            return case.model_copy(update=update)

        return Shelf(map(attached, cases))


def column_of(cases: Sequence[Case], name: str) -> list[str]:
    """Give each case's value as text, which is empty where it has none."""
    if not cases:
        raise NotFound("The job's case has been pruned, so it has no columns.")
    values = [lookup({"id": case.id, "expected": case.expected, **case.metadata}, name) for case in cases]
    if all(value is MISSING for value in values):
        raise NotFound(f"No case has a column {quoted(name)}, only {quoted('id', 'expected', *cases[0].metadata)}.")
    return ["" if value is MISSING or value is None else as_text(value) for value in values]


def select(cases: Sequence[Case], ids: Sequence[str], where: Sequence[str], sample: int | None) -> Sequence[Case]:
    """Conditions on one column are alternatives, and every column's must hold. The file's order is kept."""
    if ids and (unknown := set(ids).difference(case.id for case in cases)):
        raise NotFound(f"There is no case {quoted(*sorted(unknown))}. The first has the id {quoted(cases[0].id)}.")
    wanted = {"id": set(ids)} if ids else {}
    for condition in where:
        name, equals, value = condition.partition("=")
        if not equals:
            raise MachineError(f"--where {quoted(condition)}: write it as COLUMN=VALUE.")
        wanted.setdefault(name.strip(), set()).add(value.strip())
    for name, values in wanted.items():
        column = column_of(cases, name)
        if not (cases := Shelf(case for case, value in zip(cases, column, strict=True) if value in values)):
            raise NotFound(f"No case is left with {name} {quoted(*values)}. There are: {quoted(*sorted(set(column)))}.")
    if sample is None:
        return cases
    # By a hash, so that two commands draw the same cases, and a larger sample holds a smaller one.
    drawn = set(sorted((case.id for case in cases), key=lambda id: hashlib.sha256(id.encode()).digest())[:sample])
    return Shelf(case for case in cases if case.id in drawn)


def read_cases(
    path: Path, *, encoding: str | None = None, notify: Notify | None = None, **reading: Unpack[Reading]
) -> Sequence[Case]:
    with reported(path):
        columns = Columns(**reading)
        nodes = _nodes(path, encoding, columns, notify)
        spool = nodes if isinstance(nodes, Spool) else Spool(nodes)
        if spool.count > MAX_CASES:
            raise too_many()
        return _build(spool, columns, path, notify, is_table=_suffix(path) in _TABLES)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _nodes(path: Path, encoding: str | None, columns: Columns, notify: Notify | None) -> Iterable[Node]:
    if path.is_dir():
        from machine_core.cases.task_folders import task_cases

        return task_cases(path, notify)
    suffix = _suffix(path)
    if columns.header and suffix not in _TABLES:
        raise CaseFileError("--columns is for a table without a header row. Leave it out.")
    if suffix == ".xlsx":
        from machine_core.cases.workbooks import workbook_cases

        return workbook_cases(read_bytes(path), columns)
    if suffix == ".parquet":
        require_parquet_within_limits(data := read_bytes(path))
        return parquet_cases(data)
    read = partial(text_in_pieces, path, encoding, _name_the_encoding)
    text = next(pieces := read(), "")
    if suffix not in TEXT_SUFFIXES:
        endings = ", ".join(one for one in SUFFIXES if not one.endswith(".gz"))
        raise CaseFileError(f"the name does not tell the format. End it in one of {endings}.")
    if text.startswith("```"):
        raise CaseFileError("the cases are inside a Markdown code fence. Remove the two ``` lines.", 1)
    if suffix in _DELIMITERS:
        return table_cases(chain([text], pieces), columns, _DELIMITERS[suffix])
    if "json" in suffix:
        return _unwrapped(json_in_pieces(chain([text], pieces)), columns)
    from machine_core.cases.yaml_format import yaml_documents

    return _unwrapped(yaml_documents(read), columns)


def _name_the_encoding(line: bytes) -> str:
    """Single-byte encodings cannot be told apart, so a person must judge."""
    return (
        f'In Windows-1252 it reads "{line.decode("cp1252", "replace")}". If that is right, add --encoding cp1252 to '
        "`suite`, `matrix` or `check-cases`. If not, name its encoding, such as cp1250 or cp1251. "
        'Every command reads the file once it is saved as UTF-8 (in Excel, "CSV UTF-8").'
    )


def parse_cases(items: Iterable[object], *, notify: Notify | None = None, **reading: Unpack[Reading]) -> Sequence[Case]:
    """Read a data frame, or strings, dicts or `Case` objects, under the same rules as a file's cases."""
    with reported(None):
        nodes, columns = frame_cases(items), Columns(**reading)
        if not nodes and (isinstance(items, str | bytes | Mapping | Case) or not isinstance(items, Iterable)):
            raise CaseFileError(f"a list is needed, not one {type(items).__name__}. Put it in a list.")
        rows = (_named(item, columns.header) for item in items)
        return _build(nodes or map(Node, map(_plain, rows), count(1)), columns, None, notify, is_table=bool(nodes))


def preview(case: Case) -> str:
    """Give its input, as the model will get it."""
    said = [f"{one.role}: {'[image] ' * len(image_urls([one]))}{one.text}" for one in case.input_messages]
    text = "\n".join([*(said or [case.input]), *(f"after the reply: {turn}" for turn in case.follow_ups)])
    tools = f"\nIts tools: {excerpt(', '.join(tool.name for tool in case.tools), 200)}" * bool(case.tools)
    return f"The first input:\n{indent(both_ends(text, _PREVIEW), '  ')}{tools}"


def _named(item: object, header: list[str]) -> object:
    names = header or list(getattr(item, "_fields", []))
    if isinstance(item, list | tuple) and len(names) == len(item):
        return dict(zip(names, item, strict=True))
    return item


def _plain(item: object) -> object:
    if isinstance(item, Mapping):
        return {
            key: value.model_dump() if isinstance(value, Command | Environment) else value
            for key, value in item.items()
        }
    return item.model_dump() if isinstance(item, Case) else item


def _unwrapped(documents: Iterator[Node], columns: Columns) -> Iterable[Node]:
    """Several documents are a case each. A lone one is a list of cases, an object around that list, or a case."""
    match first := list(islice(documents, 2)):
        case [Node(list() | Spool(), _, parts)]:
            return parts()
        case [Node(dict(wrapper), line, parts)] if "input" not in columns.fields_among(wrapper) and not is_instance(
            wrapper
        ):
            members = zip(wrapper, parts(), strict=False)
            lists = {key: part for key, part in members if isinstance(part.value, list | Spool)}
            # A list of strings among other keys is more likely the tags of one case than a list of cases.
            keys = [key for key in lists if key.strip().casefold() == "cases" or len(wrapper) == 1]
            keys = keys or [key for key in lists if any(isinstance(item.value, dict) for item in lists[key].parts())]
            if len(keys) > 1:
                raise CaseFileError(f'the cases could be any of the lists {quoted(*keys)}. Name one "cases".', line)
            return lists[keys[0]].parts() if keys else first
    return chain(first, documents)


def _is_bfcl(item: object) -> bool:
    match item:
        case {"id": _, "question": [list(), *_], **rest}:
            return "function" in rest or "involved_classes" in rest
    return False


def _build(
    nodes: Iterable[Node], columns: Columns, path: Path | None, notify: Notify | None, *, is_table: bool
) -> Sequence[Case]:
    unit, folder = ("line", Path(os.path.normpath(path.absolute().parent))) if path else ("case", Path.cwd())
    lines = dict[str, int]()

    @cache
    def bfcl() -> "BfclRows":
        from machine_core.cases.bfcl import BfclRows

        return BfclRows(path)

    def checked() -> Iterator[Fields]:
        size = nodes.size if isinstance(nodes, Spool) else 0
        for number, (item, line, _) in enumerate(nodes, 1):
            try:
                size += 0 if isinstance(nodes, Spool) else len(checked_json(item))
                case = case_fields(bfcl().as_case(item) if _is_bfcl(item) else item, columns, folder)
                size += sum(map(len, image_urls(case.get("input_messages", ()))))
                size += len(f"{given.context}{given.source}") if (given := case.get("environment")) else 0
            except CaseFileError as error:
                raise replace(error, line=line) from None
            if number > MAX_CASES or size > MAX_CASE_SET_BYTES:
                raise too_many(line)
            if case["id"] and (first := lines.get(case["id"])):
                raise CaseFileError(f"the id {quoted(case['id'])} is already used by {unit} {first}. Change one.", line)
            lines[case["id"]] = line
            yield case

    if not (cases := shelved(checked())):
        raise CaseFileError("there are no cases. Add at least one.")
    columns.require_chosen()
    if notify:
        columns.warn_of_unused(notify)
    cases = shelved(with_ids(cases, lines))  # first, so that an id owes nothing to what the other cases show
    cases = shelved(with_squad_answers(cases))
    cases = shelved(with_lists_marked(cases, is_table, notify))
    return Shelf(map(Case.model_validate, with_ways_marked(cases, columns.choices_from)))
