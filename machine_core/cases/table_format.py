"""CSV and TSV: finding the delimiter and the header, and pairing each cell with its column."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from machine_core.cases.columns import Columns
from machine_core.cases.json_format import json_documents
from machine_core.cases.node import Node
from machine_core.cases.problems import Problem, quoted
from machine_core.cases.rows import split_rows
from machine_core.records.text import plural

_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "vertical bar"}
_DELIMITER_HINT = re.compile(r'"?sep=([^\w"\n])"?[,;\t]*\n', re.IGNORECASE)
_MAX_TITLE_ROWS = 20
_JSON_OBJECT_START = re.compile(r'\s*\{\s*["}]')


class _Header(NamedTuple):
    delimiter: str
    rows_above: int
    line: int
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def table_cases(text: str, columns: Columns, usual_delimiter: str) -> Iterator[Node]:
    delimiters = usual_delimiter + "".join(_DELIMITER_NAMES).replace(usual_delimiter, "")
    if hint := _DELIMITER_HINT.match(text):
        delimiters, text = hint[1], text[hint.end() - 1 :]
    header = _find_header(text, delimiters, columns)
    if header is None:
        return
    names = header.names
    try:
        _refuse_repeats(names)
        structured = columns.layout(tuple(filter(None, names))).structured.values()
    except Problem as problem:
        raise problem.at(header.line) from None
    width = max(position for position, name in enumerate(names, 1) if name)
    for line, cells in islice(split_rows(text, header.delimiter), header.rows_above + 1, None):
        if cells == names and width > 1:  # files joined end to end repeat their header
            continue
        if len(cells) < width or any(cells[width:]):
            raise _ragged(len(cells), width, header.delimiter, line)
        row: dict[str, object] = {name: cell or None for name, cell in zip(names, cells, strict=False)}
        if "" in row:
            _refuse_unnamed(names, cells, line)
            del row[""]
        for name in structured:
            row[name] = _structure(row[name], name, line)
        yield Node(row, line)


def _find_header(text: str, delimiters: str, columns: Columns) -> _Header | None:
    """The early row with the most known names, or else the first row, for the message that it has no input."""
    readings = [_early_rows(text, delimiter) for delimiter in delimiters]
    headers = [row for rows in readings for row in rows if _could_be_header(row, rows[: row.rows_above], columns)]
    if headers:
        return max(headers, key=lambda row: (columns.count_known(row.names), -row.line, len(row.names)))
    next(split_rows(text, delimiters[0]), None)  # a broken quote in the first row is the better message
    return max((rows[0] for rows in readings if rows), key=lambda row: len(row.names), default=None)


def _early_rows(text: str, delimiter: str) -> list[_Header]:
    rows: list[_Header] = []
    # Quotes that are sound under the right delimiter look broken under the others.
    with suppress(Problem):
        for line, cells in islice(split_rows(text, delimiter), _MAX_TITLE_ROWS + 1):
            rows.append(_Header(delimiter, len(rows), line, [cell.strip() for cell in cells]))
    return rows


def _could_be_header(row: _Header, above: list[_Header], columns: Columns) -> bool:
    """The rows above a header are dropped, so they must look like a title and not like cases."""
    if not columns.has_input(row.names):
        return False
    widest_above = max((title.filled for title in above), default=0)
    if widest_above < row.filled:
        return True
    stands_apart = len(above) == 1 or row.line > above[-1].line + 1
    return stands_apart and (widest_above == 1 or columns.count_known(row.names) > 1)


def _refuse_repeats(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise Problem(f"{count} columns are named {quoted(name)}. Give each its own name.")


def _ragged(found: int, width: int, delimiter: str, line: int) -> Problem:
    mark = _DELIMITER_NAMES.get(delimiter, quoted(delimiter))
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


def _structure(cell: object, name: str, line: int) -> object:
    """A cell of a column such as `files`, which holds an object as JSON."""
    if not isinstance(cell, str) or not _JSON_OBJECT_START.match(cell):
        return cell
    try:
        first, *others = json_documents(cell)
    except Problem as problem:
        raise Problem(f"in the cell under {quoted(name)}, {problem}", line, kind=problem.kind) from None
    return cell if others else first.value
