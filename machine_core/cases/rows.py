"""Splitting delimited text into rows of cells.

The csv module cannot tell padding from quoted spaces, nor say where an unclosed quote opened, and its limit on a
cell's length can only be lifted for the whole process.
"""

import re
from collections.abc import Iterator

from machine_core.cases.problems import Problem

_PADDING = " \t\xa0\ufeff"


def split_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line it starts on. Cells lose the padding outside their quotes."""
    cell_pattern = _cell_pattern(delimiter)
    text += "\n"
    offset, line = 0, 1
    while offset < len(text):
        start, end = offset, text.index("\n", offset)
        if text.find('"', start, end) < 0:
            cells = [cell.strip(_PADDING) for cell in text[start:end].split(delimiter)]
            offset = end + 1
        else:
            cells, ending = [], delimiter
            while ending == delimiter:
                cell = cell_pattern.match(text, offset)
                if cell is None:
                    raise Problem(
                        "a quote opens a cell here, and none closes it at the cell's end. "
                        'Close it, and write each quote inside the cell twice ("").',
                        line + text.count("\n", start, offset),
                    )
                inside, bare, ending = cell.groups()
                cells.append(bare.strip(_PADDING) if inside is None else inside.replace('""', '"'))
                offset = cell.end()
        if any(cells):
            yield line, cells
        line += 1 if offset == end + 1 else text.count("\n", start, offset)


def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    stop = re.escape(delimiter) + "\n"
    padding = f"[{_PADDING.replace(delimiter, '')}]*+"
    in_quotes = f'"([^"]*+(?>""[^"]*+)*+)"{padding}'
    bare = f'(?!")[^{stop}]*+'
    # As in: "Run" is which part of speech? One that also ends in a quote is a quoted cell gone wrong.
    starts_with_quotation = f'"[^"{stop}]++"(?!")[^{stop}]*+(?<!")'
    return re.compile(f"{padding}(?:{in_quotes}|({bare}|{starts_with_quotation}))([{stop}])")
