"""The cells of Parquet files and data frames are numbers and dates as well as text."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count, product
from typing import Any

from machine_core.cases.nodes import CaseFileError, Node, too_large, too_many
from machine_core.records.errors import extra
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_CASES

_VALUE_BYTES = 2  # the least that a value takes in a case, besides its text


def parquet_cases(data: bytes) -> Iterator[Node]:
    with _parquet() as parquet:
        file = parquet.ParquetFile(extra("pyarrow", "parquet").BufferReader(data))
        batches = file.iter_batches(1000, use_threads=False)
        yield from _nodes(row for batch in batches for row in batch.to_pylist())


def require_parquet_within_limits(data: bytes) -> None:
    """Parquet stores a repeated value once, so the rows are measured before any of them is unpacked."""
    with _parquet() as parquet:
        source = extra("pyarrow", "parquet").BufferReader(data)
        about = parquet.read_metadata(source)
        places = product(range(about.num_row_groups), range(about.num_columns))
        chunks = [(group, about.row_group(group).column(place)) for group, place in places]
        size = _VALUE_BYTES * sum(chunk.num_values for _, chunk in chunks)
        stored = sum(chunk.total_uncompressed_size for _, chunk in chunks)
        if about.num_rows > MAX_CASES or max(size, stored) > MAX_CASE_SET_BYTES:
            raise too_many()
        if stored > MAX_CASE_BYTES * max(about.num_rows, 1):
            raise too_large()
        for group, chunk in chunks:
            is_delta = "DELTA_BYTE_ARRAY" in chunk.encodings
            if not is_delta and not (chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page):
                continue
            path = [chunk.path_in_schema]
            file = parquet.ParquetFile(source, metadata=about, read_dictionary=None if is_delta else path)
            batches = file.iter_batches(4 if is_delta else 1000, [group], path, use_threads=False)
            leaves = (leaf for batch in batches for column in batch.columns for leaf in _leaves(column))
            for more in (leaf.nbytes for leaf in leaves) if is_delta else _repeated_bytes(leaves):
                if (size := size + more) > MAX_CASE_SET_BYTES:
                    raise too_many()
        if size > MAX_CASE_BYTES * max(about.num_rows, 1):
            raise too_large()


def _leaves(values: Any) -> Iterator[Any]:
    types = extra("pyarrow", "parquet").types
    if types.is_nested(values.type):
        for part in values.flatten() if types.is_struct(values.type) else [values.values]:
            yield from _leaves(part)
    else:
        yield values


def _repeated_bytes(batches: Iterable[Any]) -> Iterator[int]:
    """It ends when the dictionary grows, since the later values are stored in full and have been counted."""
    lengths: list[int] = []
    for values in batches:
        if not hasattr(values, "dictionary") or 0 < len(lengths) < len(values.dictionary):
            return
        lengths = lengths or list(map(len, values.dictionary.to_pylist()))
        yield sum(lengths[index] for index in values.indices.to_pylist() if index is not None)


@contextmanager
def _parquet() -> Iterator[Any]:
    arrow = extra("pyarrow", "parquet")
    try:
        yield extra("pyarrow.parquet", "parquet")
    except (arrow.ArrowException, OSError) as error:
        raise CaseFileError(f"this is not a Parquet file ({error}). Fetch or save it again.") from None


def frame_cases(frame: Any) -> Iterator[Node] | None:
    """Read a frame of pandas, Polars or Arrow, whose tables iterate over columns. None for anything else."""
    if rows := getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None):
        return _nodes(rows())
    if hasattr(frame, "iterrows"):
        if not frame.columns.is_unique:
            raise CaseFileError("several columns have one name. Give each its own.")
        frame = frame.reset_index() if any(frame.index.names) else frame
        return _nodes(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    return None


def _nodes(rows: Iterable[object]) -> Iterator[Node]:
    nodes = map(Node, map(plain, rows), count(1))
    return (
        node for node in nodes if not isinstance(node.value, dict) or any(v is not None for v in node.value.values())
    )


def plain(value: Any) -> Any:
    match value:
        case str() | None:
            return value
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(plain, value))
        case datetime():
            return str(value).removesuffix(" 00:00:00")
        case date() | time() | timedelta() | Decimal():
            return str(value)
        case float():
            return None if value != value else float(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else value
