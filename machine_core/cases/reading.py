"""From a file, or from Python values, to a checked list of cases."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from machine_core.cases.columns import Columns
from machine_core.cases.decoding import read_text
from machine_core.cases.fields import Fields, case_fields
from machine_core.cases.ids import fill_ids
from machine_core.cases.json_format import json_documents
from machine_core.cases.node import Node
from machine_core.cases.problems import Problem, listed, quoted, reported, too_many
from machine_core.cases.table_format import table_cases
from machine_core.cases.values import checked_size
from machine_core.records.case import Case, Command
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MAX_CASES, MIB

_JSON = (".json", ".jsonl", ".ndjson")
_YAML = (".yaml", ".yml")
# Excel names its tab-separated files .txt.
_TABLES = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SUFFIXES = (*_JSON, *_YAML, *_TABLES)


def read_cases(path: Path, *, input_field: str | None = None, expected_field: str | None = None) -> list[Case]:
    """The cases in a file, in order. The two fields name columns to use instead of the usual ones."""
    text = read_text(path)
    columns = Columns(input_field, expected_field)
    with reported(path):
        cases = _build(_case_nodes(text, path.suffix.lower(), columns), columns, unit="line")
        columns.require_chosen_expected()
        return cases


def parse_cases(items: Iterable[object]) -> list[Case]:
    """Cases given as strings, dicts or `Case` objects, under the same rules as a file's."""
    with reported(None):
        if isinstance(items, str | bytes | Mapping | Case) or not isinstance(items, Iterable):
            raise Problem(f"a list is needed, not one {type(items).__name__}. Put it in a list.")
        return _build((Node(_plain(item), number) for number, item in enumerate(items, 1)), Columns(), unit="case")


def _plain(item: object) -> object:
    if not isinstance(item, Case | Mapping):
        return item
    return {key: dict(value) if isinstance(value, Command) else value for key, value in dict(item).items()}


def _case_nodes(text: str, suffix: str, columns: Columns) -> Iterable[Node]:
    if text.startswith("```"):
        raise Problem("the cases are inside a Markdown code fence. Remove the two ``` lines.", 1)
    if suffix in _TABLES:
        return table_cases(text, columns, _TABLES[suffix])
    if suffix in _JSON:
        return _unwrapped(json_documents(text), columns)
    if suffix in _YAML:
        from machine_core.cases.yaml_format import yaml_documents

        return _unwrapped(yaml_documents(text), columns)
    raise Problem(f"the name does not tell the format. End it in one of {', '.join(SUFFIXES)}.")


def _unwrapped(documents: Iterator[Node], columns: Columns) -> Iterable[Node]:
    """Several documents are a case each. A lone one is a list of cases, an object around that list, or a case."""
    first = list(islice(documents, 2))
    if len(first) != 1:
        return chain(first, documents)
    document = first[0]
    if isinstance(document.value, list):
        return document.parts()
    if not isinstance(document.value, dict) or columns.has_input(list(document.value)):
        return first
    key = _key_of_cases(document.value, document.line)
    return first if key is None else dict(zip(document.value, document.parts(), strict=True))[key].parts()


def _key_of_cases(wrapper: dict[str, object], line: int) -> str | None:
    lists = {key: value for key, value in wrapper.items() if isinstance(value, list)}
    # A list of strings among other keys is more likely the tags of one case than a list of cases.
    keys = [key for key in lists if key.strip().casefold() == "cases" or len(wrapper) == 1] or [
        key for key, items in lists.items() if any(isinstance(item, dict) for item in items)
    ]
    if len(keys) > 1:
        raise Problem(f'the cases could be any of the lists {listed(keys)}. Name the right one "cases".', line)
    if lists and not keys:
        raise Problem(
            f"there is no input and no list of cases among {listed(list(wrapper))}. "
            'Name the list "cases", or, if this is one case, choose its input with --input-field.',
            line,
        )
    return keys[0] if keys else None


def _build(nodes: Iterable[Node], columns: Columns, unit: str) -> list[Case]:
    cases: list[Fields] = []
    id_lines: dict[str, int] = {}
    size = 0
    for item, line, _ in nodes:
        try:
            size += checked_size(item)
            fields = case_fields(item, columns)
        except Problem as problem:
            raise problem.at(line) from None
        if len(cases) == MAX_CASES:
            raise too_many(line)
        if size > MAX_CASE_SET_BYTES:
            raise Problem(f"the cases take more than {MAX_CASE_SET_BYTES // MIB} MiB. Split them.", line, kind=TooLarge)
        if case_id := fields.get("id"):
            if case_id in id_lines:
                first = f"{unit} {id_lines[case_id]}"
                raise Problem(f"the id {quoted(case_id)} is already used by {first}. Give each case its own.", line)
            id_lines[case_id] = line
        cases.append(fields)
    if not cases:
        raise Problem("there are no cases. Add at least one.")
    fill_ids(cases)
    return list(map(Case.model_validate, cases))
