"""CSV in which nobody's text can become a formula."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from machine_core.records.text import printable

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    # Every text is quoted, so that a spreadsheet that splits at semicolons cannot start a new cell inside one.
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + printable(value)
    return value


def as_given(cell: str) -> str:
    """Without the quote that `write_csv` may have put first."""
    return cell.removeprefix("'") if cell[1:].lstrip().startswith(_FORMULA_STARTS) else cell
