"""CSV and TSV: finding the delimiter and the header, and pairing each cell with its column."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from machine_core.cases.columns import Columns
from machine_core.cases.errors import CaseFileError, quoted
from machine_core.cases.json_format import Node, json_documents
from machine_core.records.limits import MAX_CASE_SET_BYTES
from machine_core.records.text import plural

_PADDING, _MAX_TITLE_ROWS = " \t\xa0", 20
_RULES = 'Put double quotes around text that holds the delimiter or a line break, and write a quote in it twice ("").'


def table_cases(text: str, columns: Columns, delimiters: str) -> Iterator[Node]:
    if hint := re.match(r'(?i)"?sep=([^\w"\n])"?[,;\t]*\n', text):
        delimiters, text = hint[1], text[hint.end() - 1 :]
    lines = [f"{line}\n" for line in text.split("\n")]
    headers = [(*header, delimiter) for delimiter in delimiters for header in _headers(lines, delimiter, columns)]
    *_, above, delimiter = max(headers, key=lambda header: header[0], default=(0, delimiters[0]))
    rows: Iterator[tuple[int, list[str]]] = islice(_rows(lines, delimiter), above, None)
    if columns.header:
        delimiter = max(delimiters, key=lambda one: _first_width(lines, one) == len(columns.header))
        rows = chain([(1, columns.header)], _rows(lines, delimiter))
    for line, cells in islice(rows, 1):
        names = [cell.strip() for cell in cells]
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise CaseFileError(f"several columns are named {quoted(*repeated)}. Give each its own name.", line)
        _, structured, _ = columns.layout(tuple(columns.derived(dict.fromkeys(filter(None, names)))), line)
        width = max(position for position, name in enumerate(names, 1) if name)
    for line, cells in rows:
        if cells == names and width > 1:  # files joined end to end repeat their header
            continue
        if len(cells) < width or any(cells[width:]):
            raise CaseFileError(f"the row has {plural(len(cells), 'cell')}, and the header has {width}. {_RULES}", line)
        for position, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
            if cell and not name and not (position == 1 and cell.isdigit()):  # pandas and R number their rows
                raise CaseFileError(f"column {position} holds {quoted(cell)} but has no name. Name it.", line)
        row = {name: cell or None for name, cell in zip(names, cells, strict=False) if name}
        yield Node(row | {name: _structure(row[name], name, line) for name in structured.values()}, line)


def _first_width(lines: list[str], delimiter: str) -> int:
    with suppress(CaseFileError, StopIteration):
        return len(next(_rows(lines, delimiter))[1])
    return 0


def _headers(lines: list[str], delimiter: str, columns: Columns) -> Iterator[tuple[tuple[int, ...], int]]:
    """Early rows that could be the header, each with its merit. The rows above it must look like a title."""
    widest = last_line = 0
    with suppress(CaseFileError):  # quotes that are sound under the right delimiter look broken under the others
        for above, (line, cells) in enumerate(islice(_rows(lines, delimiter), _MAX_TITLE_ROWS + 1)):
            filled, known = sum(map(bool, cells)), columns.fields_among(cells)
            stands_apart = (above == 1 or line > last_line + 1) and (widest == 1 or len(known) > 1)
            if (fits := "input" in known and (widest < filled or stands_apart)) or not above:
                yield (fits, len(known), -line, len(cells)), above
            widest, last_line = max(widest, filled), line


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CASE_SET_BYTES))
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), 0
    for cells in reader:
        record = "".join(lines[start : reader.line_num])
        written = _as_written(cells, record, delimiter, start + 1) if '"' in record else map(str.strip, cells)
        if any(cells := list(written)):
            yield start + 1, cells
        start = reader.line_num


def _as_written(cells: list[str], record: str, delimiter: str, line: int) -> Iterator[str]:
    """The csv module passes over a misplaced quote in silence, and does not tell padding from quoted spaces."""
    pieces = [piece.strip(_PADDING + "\n") for piece in record.split(delimiter)]
    for position, cell in enumerate(cells):
        unpadded = (cell[: len(cell) - cut] for cut in range(min(len(cell) - len(cell.rstrip(_PADDING)), 80) + 1))
        if exact := next((text for text in unpadded if '"{}"'.format(text.replace('"', '""')) in record), ""):
            yield exact
        elif cell in record and delimiter not in cell and "\n" not in cell:
            yield cell.strip(_PADDING)
        elif len(pieces) == len(cells) and pieces[position].count('"') > 1 and not pieces[position].endswith('"'):
            yield pieces[position]  # as in: "Run" is which part of speech?
        else:
            raise CaseFileError(f"a quote opens a cell here, and none closes it at the cell's end. {_RULES}", line)


def _structure(cell: str | None, name: str, line: int) -> object:
    """A column such as `files` holds an object as JSON."""
    try:
        found = list(json_documents(cell)) if cell and re.match(r'\s*\{\s*["}]', cell) else []
    except CaseFileError as error:
        raise CaseFileError(f"in the cell under {quoted(name)}, {error.message}", line, kind=error.kind) from None
    return found[0].value if len(found) == 1 else cell
