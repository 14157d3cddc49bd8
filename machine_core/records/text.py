"""These functions keep text from users and models harmless, in a terminal, in the store and in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control characters but tab and newline, and the overrides that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def well_formed(text: str) -> str:
    """Replace halves of surrogate pairs, which JSON can carry and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Replace whatever a terminal would obey instead of showing."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def excerpt(text: str, width: int = 80) -> str:
    """Give the start of a text on one printable line."""
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def both_ends(text: str, most: int) -> str:
    """Leave out the middle of a long text, since a task stands at its start and an answer at its end."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{ending}"


def unfenced(text: str) -> str:
    """Give what stands inside a Markdown code fence, if that is all there is."""
    is_fenced = text.startswith("```") and text.endswith("\n```") and text.count("```") == 2
    return text.partition("\n")[2].removesuffix("```").strip() if is_fenced else text


def shown_score(value: float) -> str:
    """Rounding must not make an imperfect score look perfect."""
    return f"{value if value == 1 else min(value, 0.99):.2f}"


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
    """Take off the quote that `write_csv` may have put first."""
    return cell.removeprefix("'") if cell[1:].lstrip().startswith(_FORMULA_STARTS) else cell


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
