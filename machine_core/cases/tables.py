"""This finds a table's delimiter and header, and pairs each cell with its column."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from machine_core.cases.columns import Columns
from machine_core.cases.json_format import json_documents
from machine_core.cases.nodes import CaseFileError, Node, quoted
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASES, MIB
from machine_core.records.text import plural

MAX_TITLE_ROWS = 20
_MOST_ROWS = 4 * MAX_CASES  # with the blank ones, of which Excel may save a million
_MOST_CELLS = 100_000
_TOTALS = re.compile(r"(?i)(?:grand )?totals?:?(?:\t[-\d.,]+)+")
_QUOTE = ord('"')
_PADDING = " \t\xa0"
_RULES = 'Put double quotes around text that holds the delimiter or a line break, and write a quote in it twice ("").'

Row = tuple[int, list[str]]  # its line, and its cells


def table_cases(pieces: Iterator[str], columns: Columns, delimiters: str) -> Iterator[Node]:
    """The delimiter and the header are looked for in the first piece of the text."""
    top = next(pieces, "")
    if hint := re.match(r'(?i)"?sep=([^\w"\n])"?[,;\t]*\n', top):
        delimiters, top = hint[1], top[hint.end() - 1 :]
    early = {delimiter: _early_rows(top, delimiter) for delimiter in delimiters}
    lines = _lines(chain([top], pieces))
    if columns.header:
        fitting = (one for one, rows in early.items() if rows and len(rows[0][1]) == len(columns.header))
        return row_cases(chain([(1, columns.header)], _rows(lines, next(fitting, delimiters[0]))), columns)
    headers = {delimiter: best_header(rows, columns) for delimiter, rows in early.items()}
    delimiter = max(headers, key=lambda one: headers[one][0])
    return row_cases(islice(_rows(lines, delimiter), headers[delimiter][1], None), columns)


def row_cases(rows: Iterator[Row], columns: Columns) -> Iterator[Node]:
    """The first row is the header."""
    last: Row | None = None
    for line, cells in islice(rows, 1):
        names = [cell.strip() for cell in cells]
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise CaseFileError(f"several columns are named {quoted(*repeated)}. Give each its own name.", line)
        _, structured, _ = columns.layout(tuple(columns.derived(dict.fromkeys(filter(None, names)))), line)
        width = max(position for position, name in enumerate(names, 1) if name)
        unnamed = [position for position, name in enumerate(names[:width], 1) if not name]
    for line, cells in rows:
        if cells == names and width > 1:  # files joined end to end repeat their header
            continue
        if len(cells) < width or any(cells[width:]):
            raise CaseFileError(f"the row has {plural(len(cells), 'cell')}, and the header has {width}. {_RULES}", line)
        for position in unnamed:
            if (cell := cells[position - 1]) and not (position == 1 and cell.isdigit()):  # pandas and R number rows
                raise CaseFileError(f"column {position} holds {quoted(cell)} but has no name. Name it.", line)
        row: dict[str, Any] = {name: cell or None for name, cell in zip(names, cells, strict=False) if name}
        for name in structured.values():
            row[name] = _structure(row[name], name, line)
        yield Node(row, line)
        last = line, cells
    if last and _TOTALS.fullmatch("\t".join(filter(None, last[1]))):
        raise CaseFileError("the last row looks like a total. Delete it, or if it is a case, move it up.", last[0])


def best_header(rows: Sequence[Row], columns: Columns) -> tuple[tuple[int, ...], int]:
    """Give the merit of the likeliest header, and how many rows stand above it. Those must look like a title."""
    headers, widest, last_line = [], 0, 0
    for above, (line, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        filled, known = sum(map(bool, cells)), columns.fields_among(cells)
        stands_apart = (above == 1 or line > last_line + 1) and (widest == 1 or len(known) > 1)
        if (fits := "input" in known and (widest < filled or stands_apart)) or not above:
            headers.append(((fits, len(known), -line, len(cells)), above))
        widest, last_line = max(widest, filled), line
    return max(headers, default=((), 0))


def _early_rows(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(CaseFileError):  # quotes that are sound under the right delimiter look broken under the others
        rows.extend(islice(_rows(_lines([text]), delimiter), MAX_TITLE_ROWS + 1))
    return rows


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    """One that is too long for a case is given before its end, so that it is refused before it fills the memory."""
    rest = ""
    for piece in pieces:
        *whole, rest = (rest + piece).split("\n")
        yield from (f"{line}\n" for line in whole)
        if len(rest) > MAX_CASE_BYTES:
            break
    yield f"{rest}\n"


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    start, record = 1, bytearray()  # of the row that is being read

    def recording() -> Iterator[str]:
        for line in lines:
            record.extend(line.encode())
            if len(record) > MAX_CASE_BYTES:
                problem = f"the row is larger than {MAX_CASE_BYTES // MIB} MiB. Shorten it, or close its open quote."
                raise CaseFileError(problem, start, TooLarge)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_CASE_BYTES))
    reader = csv.reader(recording(), delimiter=delimiter, skipinitialspace=delimiter != " ")
    for number, cells in enumerate(reader):
        if number >= _MOST_ROWS or len(cells) > _MOST_CELLS:
            problem = f"the table has over {_MOST_ROWS:,} rows or {_MOST_CELLS:,} columns. Delete the empty ones."
            raise CaseFileError(problem, start, TooLarge)
        written = _as_written(cells, record.decode(), delimiter, start) if _QUOTE in record else map(str.strip, cells)
        if any(cells := list(written)):
            yield start, cells
        start = reader.line_num + 1
        record.clear()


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
