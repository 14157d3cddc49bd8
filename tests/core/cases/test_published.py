import datetime
import gzip
import json

import openpyxl
import pandas
import pytest

from machine_core.cases.reading import parse_cases, read_cases, select
from machine_core.records.errors import MachineError

CLEAN = "question,answer,day,level\nHalf of 5?,2.5,2024-01-02,1\n12,18,2024-03-04,2\n"
TYPED = [["Half of 5?", 2.5, datetime.date(2024, 1, 2), 1], [12, 18.0, datetime.datetime(2024, 3, 4), 2]]
HEADER = ["question", "answer", "day", "level"]


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, **reading):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(tmp_path / name, **reading)

    return read


def test_a_workbook_as_people_save_it(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the quiz"])
    sheet = book.create_sheet("Quiz")
    for row in (["Spring quiz"], [], HEADER, TYPED[0], [], TYPED[1], ["", ""]):
        sheet.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx") == read("a.csv", CLEAN)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(MachineError, match="any of the sheets"):
        read("a.xlsx")


def test_gzip_and_a_table_without_a_header(read):
    clean = read("a.csv", CLEAN)
    assert read("a.csv.gz", gzip.compress(f"Quiz\n\n{CLEAN}\n,,,\n".encode("utf-16"))) == clean
    assert read("b.csv", CLEAN.partition("\n")[2].replace(",", ";"), columns=", ".join(HEADER)) == clean


def test_a_data_frame_and_its_parquet_file(read, tmp_path):
    rows = [{"question": "a", "answer": 2.5, "day": "2024-01-02", "tags": ["x"]}, {"question": "b"}]
    frame = pandas.DataFrame([rows[0], {}, rows[1]]).astype({"day": "datetime64[s]"})
    frame.to_parquet(tmp_path / "a.parquet")
    again = pandas.read_parquet(tmp_path / "a.parquet")
    assert read("a.parquet") == parse_cases(frame) == parse_cases(again) == parse_cases(rows)
    assert parse_cases(iter([("a", 1)]), columns="input,answer") == parse_cases([{"input": "a", "answer": 1}])


@pytest.mark.parametrize(
    ("name", "cause"), [("a.xlsx", "workbook"), ("a.parquet", "Parquet"), ("a.csv.gz", "unpacked")]
)
def test_a_file_that_is_not_what_its_name_says(read, name, cause):
    with pytest.raises(MachineError, match=cause):
        read(name, CLEAN)


@pytest.mark.parametrize(
    "choices",
    [["x", "y"], ["A)x", "B)y"], '["x", "y"]', {"A": "x", "B": "y"}, {"label": ["A", "B"], "text": ["x", "y"]}],
)
def test_choices_get_letters(choices):
    [case] = parse_cases(
        [{"Q": {"stem": "{{choices}}?"}, "choices": choices}], input_template=r"{{q.stem}}\n{{choices}}"
    )
    assert case.input == "{{choices}}?\nA) x\nB) y"


def test_templates_and_dotted_names_in_files(read):
    [case] = read("a.csv", "Title\n\nBody,Question,Answer\nb,q,1", input_template="{{Body}} {{Question}}")
    assert (case.input, case.expected) == ("b q", "1")
    row = {"q": {"text": "t"}, "answers": {"text": ["one"]}}
    [case] = read("a.jsonl", json.dumps(row), input_field="q.text", expected_field="answers.text.0")
    assert (case.input, case.expected) == ("t", "one")
    with pytest.raises(MachineError, match=r'"Bdy" is not among "Body"'):
        read("b.csv", "Body,Question\nb,q", input_template="{{Bdy}} {{Question}}")


def test_an_unused_part_of_the_problem_is_warned_of():
    rows, said = [{"Question": "q", "Body": "b", "topic": "t"}], []
    parse_cases(rows, notify=said.append, input_template="{{body}} {{question}}")
    assert not said
    parse_cases(rows, notify=said.append)
    assert said == [
        r"""Warning: the model will not see "Body". If it should: --input-template '{{Question}}\n{{Body}}'"""
    ]


def test_selection():
    cases = parse_cases({"id": str(n), "input": "a", "m": {"odd": n % 2}} for n in range(50))
    assert [case.id for case in select(cases, ["3", "2", "1"], ["m.odd=1"], None)] == ["1", "3"]
    few, more = ({case.id for case in select(order, [], [], n)} for order, n in ((cases, 5), (cases[::-1], 10)))
    assert len(few) == 5
    assert few < more != {case.id for case in cases[:10]}
    for ids, where in ((["x"], []), ([], ["m.odd=2"]), ([], ["even=1"]), ([], ["odd"])):
        with pytest.raises(MachineError):
            select(cases, ids, where, None)
