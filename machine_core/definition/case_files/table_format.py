"""CSV and TSV: finding the delimiter and the header, and pairing each cell with its column."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from machine_core.definition.case_files.columns import Columns
from machine_core.definition.case_files.json_format import json_documents
from machine_core.definition.case_files.node import Node
from machine_core.definition.case_files.problems import Problem, quoted
from machine_core.definition.case_files.rows import split_rows
from machine_core.text import plural

_DELIMITERS = ",;\t|"
_DELIMITER_HINT = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE)
_MAX_TITLE_ROWS = 20
_JSON_OBJECT_START = re.compile(r'\s*\{\s*["}]')


class _Header(NamedTuple):
    delimiter: str
    rows_above: int
    line: int
    names: list[str]


def table_cases(text: str, columns: Columns, usual_delimiter: str) -> Iterator[Node]:
    delimiters = usual_delimiter + _DELIMITERS.replace(usual_delimiter, "")
    if hint := _DELIMITER_HINT.match(text):
        delimiters, text = hint[1], text[hint.end() - 1 :]
    header = _find_header(text, delimiters, columns)
    if header is None:
        return
    names = header.names
    try:
        _refuse_repeats(names)
        structured = columns.layout(tuple(filter(None, names))).structured
    except Problem as problem:
        raise problem.at(header.line) from None
    width = max(position for position, name in enumerate(names, 1) if name)
    for line, cells in islice(split_rows(text, header.delimiter), header.rows_above + 1, None):
        if cells == names:  # files joined end to end repeat their header
            continue
        if len(cells) < width or any(cells[width:]):
            raise _ragged(len(cells), width, header.delimiter, line)
        row: dict[str, object] = dict(zip(names, cells, strict=False))
        if "" in row:
            _refuse_unnamed(names, cells, line)
            del row[""]
        for name, cell in row.items():
            row[name] = _structure(str(cell), name, line) if name in structured.values() else cell or None
        yield Node(row, line)


def _find_header(text: str, delimiters: str, columns: Columns) -> _Header | None:
    """The early row with the most known names, or else the first row, for the message that it has no input."""
    headers, first_rows = [], []
    for delimiter in delimiters:
        widest_above = 0
        # Quotes that are sound under the right delimiter look broken under the others.
        with suppress(Problem):
            for above, (line, cells) in enumerate(islice(split_rows(text, delimiter), _MAX_TITLE_ROWS + 1)):
                row = _Header(delimiter, above, line, [cell.strip() for cell in cells])
                filled = sum(map(bool, cells))
                if above == 0:
                    first_rows.append(row)
                # One known name among rows of the same shape is a case that says "question", not a header.
                is_below_title = widest_above < filled or line > above + 1 or columns.count_known(cells) > 1
                if columns.has_input(cells) and is_below_title:
                    headers.append(row)
                    if filled > 1:
                        break
                widest_above = max(widest_above, filled)
    if headers:
        return max(headers, key=lambda row: (columns.count_known(row.names), -row.line, len(row.names)))
    if not first_rows:
        next(split_rows(text, delimiters[0]), None)  # raises if the first row is broken
    return max(first_rows, key=lambda row: len(row.names), default=None)


def _refuse_repeats(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise Problem(f"{count} columns are named {quoted(name)}. Give each its own name.")


def _ragged(found: int, width: int, delimiter: str, line: int) -> Problem:
    mark = "tab" if delimiter == "\t" else f'"{delimiter}"'
    remedy = (
        f"Put double quotes around text that holds a {mark}, or name the extra column."
        if found > width
        else f"Add a {mark} for each empty cell, and put double quotes around text that holds a line break."
    )
    return Problem(f"the row has {plural(found, 'cell')}, and the header has {width}. {remedy}", line)


def _refuse_unnamed(names: list[str], cells: list[str], line: int) -> None:
    for position, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        is_row_number = position == 1 and cell.isdigit()  # as pandas and R write it
        if cell and not name and not is_row_number:
            raise Problem(f"column {position} holds {quoted(cell)} but has no name. Name it in the header.", line)


def _structure(cell: str, name: str, line: int) -> object:
    """A cell of a column such as `files`, which holds an object as JSON."""
    if not _JSON_OBJECT_START.match(cell):
        return cell or None
    try:
        first, *others = json_documents(cell)
    except Problem as problem:
        raise Problem(f"in the cell under {quoted(name)}, {problem}", line, kind=problem.kind) from None
    return cell if others else first.value
