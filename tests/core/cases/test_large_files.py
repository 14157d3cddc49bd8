"""Files that are read in parts, and small files that unpack to more than the limits allow."""

import gzip
import json
import zipfile

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from machine_core.cases import decoding, json_format, nodes, reading, tables, typed_formats, workbooks, yaml_format
from machine_core.cases.reading import parse_cases, read_cases
from machine_core.records.errors import MachineError, TooLarge
from tests.support.seeded import seeded

LARGE = "x" * 4_000_000


@pytest.fixture
def small_limits(monkeypatch):
    """A reader that went on past them would meet the damage at each file's end."""
    small = {"MAX_CASES": 50, "MAX_CASE_BYTES": 500, "_LONGEST_STRING": 1500, "_MOST_ROWS": 200}
    for module in (decoding, json_format, nodes, reading, tables, typed_formats, workbooks, yaml_format):
        for name, value in (small | {"PIECE_CHARACTERS": 100, "LOOKAHEAD": 100}).items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize(
    ("suffix", "start", "repeated"),
    [
        *[("csv", "input,answer\n", row) for row in ("a,1\n", "a,1\r", "\n", ",", "x", "input,answer\n")],
        ("csv", 'input\n"', "a\n"),
        ("jsonl", "", '{"input": "a"}\n'),
        ("jsonl", '{"input": "', "x"),
        *[("json", start, '"a",') for start in ("[", '{"cases": [', '[{"input": "a", "tags": [')],
        ("json", "{", '"a": 1,'),
        *[("yaml", start, "- a\n") for start in ("", "cases:\n", "- input: a\n  tags: [")],
        ("yaml", "", "---\ninput: a\n"),
        ("yaml", "- ", "x"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_reading_stops_at_the_limit(tmp_path, small_limits, suffix, start, repeated, encoding):
    repeated = "a, " if start.endswith(": [") and suffix == "yaml" else repeated
    (path := tmp_path / f"a.{suffix}.gz").write_bytes(gzip.compress(f"{start}{repeated * 5000}\0".encode(encoding)))
    with pytest.raises(TooLarge):
        read_cases(path)


def workbook(path, rows=(("input",), ("a",)), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return book


@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576", "XFD1000"])
def test_a_far_cell_is_refused_unless_it_is_empty_or_hidden(tmp_path, place):
    book = workbook(path := tmp_path / "a.xlsx", **{place: "x"})
    with pytest.raises(TooLarge, match=f"the cell {place} lies far"):
        read_cases(path)
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.active[place].value, book.active[place].number_format = None, "0.00"
    book.save(path)
    assert [case.input for case in read_cases(path)] == ["a"]


def test_a_workbook_s_refusal_names_the_sheet_s_row(tmp_path):
    rows = [[], ["Quiz"], [None, None, "input", "id"], [None, 1, "two\nlines", "x"], [None, 2, "b", "x"]]
    workbook(path := tmp_path / "a.xlsx", [row if len(row) != 1 else [None, *row] for row in rows])
    with pytest.raises(MachineError, match='line 5: the id "x" is already used by line 4'):
        read_cases(path)


def test_a_shared_string_counts_in_every_cell_that_names_it(tmp_path):
    workbook(tmp_path / "plain.xlsx")
    cells = "".join(f'<row><c t="s"><v>{min(row, 1)}</v></c></row>' for row in range(100))
    parts = {
        "xl/sharedStrings.xml": f"<sst><si><t>input</t></si><si><t>{LARGE}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        for name, content in ({name: plain.read(name) for name in plain.namelist()} | parts).items():
            book.writestr(name, content)
    with pytest.raises(TooLarge, match="line 54: there are more than"):
        read_cases(tmp_path / "a.xlsx")


@pytest.mark.parametrize("form", ["column", "list", "struct"])
def test_a_parquet_file_that_repeats_a_value_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, form):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 100, [LARGE])
    column = {
        "column": repeated,
        "list": pyarrow.ListArray.from_arrays([0, 100], repeated),
        "struct": pyarrow.StructArray.from_arrays([repeated], ["text"]),
    }[form]
    parquet.write_table(pyarrow.table({"input": column}), path := tmp_path / "a.parquet", store_schema=False)
    monkeypatch.delattr(reading, "parquet_cases")
    with pytest.raises(TooLarge, match="200 MiB"):
        read_cases(path)


text = st.text('a é😀"\\\n,:[]{}', max_size=30)
value = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.sampled_from([1.5e-9, -0.25]) | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
    max_leaves=10,
)


@seeded
@given(
    st.lists(st.fixed_dictionaries({"input": text.map("q{}".format), "more": value}), min_size=1, max_size=4),
    st.sampled_from(["list", "wrapped", "lines"]),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.integers(0, 400),
)
def test_json_in_parts_is_read_or_refused_as_it_is_whole(tmp_path_factory, rows, form, indent, is_ascii, damage):
    documents = {"list": [rows], "wrapped": [{"tags": ["a"], "data": rows}], "lines": rows}[form]
    written = "\n".join(json.dumps(one, indent=indent, ensure_ascii=is_ascii) for one in documents)
    path = tmp_path_factory.getbasetemp() / "parts.json"

    def read(content, size):
        path.write_text(content)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(decoding, "PIECE_CHARACTERS", size)
            patch.setattr(json_format, "LOOKAHEAD", size)
            try:
                return read_cases(path)
            except MachineError:
                return None

    assert read(written, 16) == parse_cases(rows)
    damaged = written[:damage] + written[damage + 1 :]
    assert read(damaged, 16) == read(damaged, 10_000)
