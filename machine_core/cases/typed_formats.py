"""Workbooks, Parquet files and data frames, whose cells are numbers and dates as well as text."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any

from machine_core.cases.columns import Columns
from machine_core.cases.errors import CaseFileError, quoted
from machine_core.cases.json_format import Node
from machine_core.cases.tables import table_cases
from machine_core.records.extras import extra


def workbook_cases(data: bytes, columns: Columns) -> Iterator[Node]:
    """Its sheet is read as the CSV that it would be saved as, so both give the same cases."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in visible}
    except CalamineError as error:
        raise CaseFileError(f'this is not a workbook ({error}). Save it again, or as "CSV UTF-8".') from None
    tables = {name: [list(map(_cell, row)) for row in rows] for name, rows in sheets.items() if rows}
    fitting = [name for name, rows in tables.items() if any("input" in columns.fields_among(row) for row in rows[:50])]
    if len(names := fitting or list(tables)) > 1:
        raise CaseFileError(f"the cases could be on any of the sheets {quoted(*names)}. Hide the others.")
    rows, text = tables[names[0]] if names else [], io.StringIO()
    margin = next((place for place, column in enumerate(zip(*rows, strict=True)) if any(column)), 0)
    csv.writer(text, lineterminator="\n").writerows(row[margin:] for row in rows)
    return table_cases(text.getvalue(), columns, ",")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{Decimal(f'{value:.15g}'):f}"  # the digits that a spreadsheet shows
    return str(value).upper() if isinstance(value, bool) else str(_plain(value)).strip().replace("\r\n", "\n")


def parquet_cases(data: bytes) -> Iterator[Node]:
    arrow, parquet = extra("pyarrow", "parquet"), extra("pyarrow.parquet", "parquet")
    try:
        batches = parquet.ParquetFile(io.BytesIO(data)).iter_batches(1000)
        yield from _nodes(row for batch in batches for row in batch.to_pylist())
    except (arrow.ArrowException, OSError) as error:
        raise CaseFileError(f"this is not a Parquet file ({error}). Fetch or save it again.") from None


def frame_cases(frame: Any) -> Iterator[Node] | None:
    """Of pandas, Polars or Arrow, whose tables iterate over columns. None for anything else."""
    if rows := getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None):
        return _nodes(rows())
    if hasattr(frame, "iterrows"):
        if not frame.columns.is_unique:
            raise CaseFileError("several columns have one name. Give each its own.")
        frame = frame.reset_index() if any(frame.index.names) else frame
        return _nodes(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    return None


def _nodes(rows: Iterable[object]) -> Iterator[Node]:
    nodes = map(Node, map(_plain, rows), count(1))
    return (
        node for node in nodes if not isinstance(node.value, dict) or any(v is not None for v in node.value.values())
    )


def _plain(value: Any) -> Any:
    match value:
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case datetime():
            return str(value).removesuffix(" 00:00:00")
        case date() | time() | timedelta() | Decimal():
            return str(value)
        case float():
            return None if value != value else float(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") else value
