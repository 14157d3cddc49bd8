"""An Excel workbook is measured as a stream, and then read as the table that a spreadsheet shows."""

import io
import posixpath
import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from machine_core.cases.columns import Columns
from machine_core.cases.nodes import CaseFileError, Node, quoted, too_large, too_many
from machine_core.cases.tables import MAX_TITLE_ROWS, Row, best_header, row_cases
from machine_core.cases.typed_formats import plain
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_CASES, MIB

_MOST_EMPTY_CELLS, _EMPTY_CELLS_FOR_A_FULL_ONE = 2_000_000, 10
_CELL_BYTES = 8  # the least that a cell adds to its case besides its text, as in `"a": "", `
_MOST_STREAMED_BYTES, _MOST_WHOLE_BYTES = 5 * MAX_CASE_SET_BYTES, 50 * MIB
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, expat.ExpatError, LookupError, ValueError)
_SHARED_STRINGS = "xl/sharedstrings.xml"


def workbook_cases(data: bytes, columns: Columns) -> Iterator[Node]:
    """Its cells are read as the text that a spreadsheet shows, so it gives the same cases as its CSV."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        _require_within_limits(ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
        sheets = {name: sheet for name in visible if (sheet := book.get_sheet_by_name(name)).start}
    except (CalamineError, *_DAMAGE) as error:
        raise CaseFileError(f'this is not an .xlsx workbook ({error}). Save it again, or as "CSV UTF-8".') from None
    tops = {name: list(islice(_rows(sheet), 50)) for name, sheet in sheets.items()}
    fitting = [name for name, rows in tops.items() if any("input" in columns.fields_among(row) for _, row in rows)]
    if len(names := fitting or list(sheets)) > 1:
        raise CaseFileError(f"the cases could be on any of the sheets {quoted(*names)}. Hide the others.")
    if not names:
        return iter(())
    rows = _rows(sheets[names[0]])
    if columns.header:
        return row_cases(chain([(1, columns.header)], rows), columns)
    return row_cases(islice(rows, best_header(tops[names[0]], columns)[1], None), columns)


def _rows(sheet: Any) -> Iterator[Row]:
    for line, values in enumerate(sheet.iter_rows(), 1):
        if any(cells := list(map(_cell, values))):
            yield line, cells


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{Decimal(f'{value:.15g}'):f}"  # the digits that a spreadsheet shows
    if isinstance(value, bool):
        return str(value).upper()
    return (value if isinstance(value, str) else str(plain(value))).strip().replace("\r\n", "\n")


def _require_within_limits(book: ZipFile) -> None:
    """The reader fills a grid up to the farthest cell, and copies a shared string into every cell that names it.

    So the workbook is first measured as a stream.
    """
    parts = {part.filename.replace("\\", "/").lower(): part for part in book.infolist()}
    for name, part in parts.items():
        is_read_whole = re.fullmatch(r"xl/(styles|workbook)\.xml|.*\.rels", name)
        if part.file_size > (_MOST_WHOLE_BYTES if is_read_whole else _MOST_STREAMED_BYTES):
            problem = f"its part {quoted(name)} unpacks to {part.file_size // MIB:,} MiB. Split the workbook."
            raise CaseFileError(problem, kind=TooLarge)
    strings = _SharedStrings()
    if _SHARED_STRINGS in parts:
        _parse(book.open(parts[_SHARED_STRINGS]), strings.start, strings.text)
    sheets = _Sheets(strings.lengths)
    links = ElementTree.fromstring(book.read(parts["xl/_rels/workbook.xml.rels"]))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for sheet in ElementTree.fromstring(book.read(parts["xl/workbook.xml"])).iterfind(".//{*}sheets/{*}sheet"):
        if sheet.get("state", "visible") == "visible":
            target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), "")]
            path = target if target.startswith(("/", "xl/")) else f"xl/{target}"
            sheets.measure(book.open(parts[posixpath.normpath(path).lstrip("/").lower()]))


def _parse(part: IO[bytes], start: Callable[[str, dict[str, str]], None], text: Callable[[str], None]) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.CharacterDataHandler, parser.buffer_text = start, text, True
    with part:
        while piece := part.read(MIB):
            parser.Parse(piece)


class _SharedStrings:
    def __init__(self) -> None:
        self.lengths, self._size = array("L"), 0

    def start(self, tag: str, _: dict[str, str]) -> None:
        if tag == "si" or tag.endswith(":si"):
            self.lengths.append(0)
            self._grow(_CELL_BYTES)

    def text(self, text: str) -> None:
        if self.lengths:
            self.lengths[-1] += len(text)
            self._grow(len(text))
            if self.lengths[-1] > MAX_CASE_BYTES:
                raise too_large()

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_CASE_SET_BYTES:
            raise too_many()


class _Sheets:
    """It adds up the visible sheets, since all of them are loaded."""

    def __init__(self, shared: Sequence[int]) -> None:
        self._shared = shared
        self._size = self._full_cells = self._area = 0

    def measure(self, part: IO[bytes]) -> None:
        self._row = self._column = self._height = self._width = self._full_rows = self._row_size = 0
        self._tag, self._cell, self._farthest = "", dict[str, str](), ""
        _parse(part, self._start, self._text)
        self._area += self._height * self._width
        if self._area > _MOST_EMPTY_CELLS + _EMPTY_CELLS_FOR_A_FULL_ONE * self._full_cells:
            problem = f"the cell {self._farthest} lies far from the rest, with millions of empty cells between"
            raise CaseFileError(f"{problem}. Delete it, or copy the table to a new workbook.", kind=TooLarge)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        if tag == "c":
            self._cell, self._column = attributes, self._column + 1
            if place := attributes.get("r"):
                letters = place.rstrip("0123456789")
                self._row, self._column = int(place[len(letters) :]), _column_number(letters)
        elif tag in ("v", "is"):  # a cell that has only a format has neither, and is not loaded
            self._full_cells += 1
            if self._row > self._height or self._column > self._width:
                self._widen()
        elif tag == "row":
            self._row, self._column, self._row_size = int(attributes.get("r", self._row + 1)), 0, 0

    def _widen(self) -> None:
        before = self._height * self._width
        self._height, self._width = max(self._height, self._row), max(self._width, self._column)
        if self._height * self._width > 2 * before:
            self._farthest = self._cell.get("r", f"in row {self._row}")

    def _text(self, text: str) -> None:
        if self._tag in ("v", "t") and (self._cell.get("t") != "s" or not text.isspace()):
            size = _CELL_BYTES + (self._shared[int(text)] if self._cell.get("t") == "s" else len(text))
            self._full_rows += not self._row_size
            self._size, self._row_size = self._size + size, self._row_size + size
            if self._row_size > MAX_CASE_BYTES:
                raise too_large(self._row)
            if self._size > MAX_CASE_SET_BYTES or self._full_rows > MAX_CASES + MAX_TITLE_ROWS + 1:
                raise too_many(self._row)


@lru_cache(maxsize=1024)
def _column_number(letters: str) -> int:
    return sum(26**place * (ord(letter) - ord("A") + 1) for place, letter in enumerate(reversed(letters.upper())))
