import csv
import datetime
import io
import itertools
import json
import os
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_core.cases import decoding, json_format, reading
from machine_core.cases.decoding import read_text
from machine_core.cases.reading import TEXT_SUFFIXES, attach_hidden, parse_cases, read_cases
from machine_core.records.case import Case, Command
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_NESTING
from tests.support.seeded import seeded

ROWS = [
    {"question": "What is 2,000 + 5?", "answer": "2005", "topic": "sums"},
    {"question": "Où est le café; à 5 €?", "answer": "„groß“", "topic": "äöüß"},
    {"question": 'Say "hi"\ntwice', "answer": "hi hi", "topic": "words"},
]
CODE_CASE = {
    "id": "add",
    "input": "Fix add.",
    "files": {"add.py": "def add(a, b):\n    return a - b\n"},
    "metadata": {"level": 2},
    "test": {"command": "pytest", "args": ["-q"]},
    "solution": {"add.py": "def add(a, b):\n    return a + b\n"},
    "hidden": {"test_more.py": "assert True\n"},
}


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def json_lines(rows=ROWS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")

    def save(suffix, content):
        path = folder / f"cases.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="module")
def read(save):
    return lambda suffix, content, **fields: read_cases(save(suffix, content), **fields)


SAVED_FORMS = {
    "json": ("json", json.dumps(ROWS, indent=2)),
    "wrapped": ("json", json.dumps({"version": 2, "tags": ["a"], "cases": ROWS})),
    "wrapped under any name": ("json", json.dumps({"tags": ["a"], "data": ROWS})),
    "json lines": ("jsonl", json_lines()),
    "json lines named json": ("json", json_lines()),
    "json named json lines": ("jsonl", json.dumps(ROWS, indent=2)),
    "joined json lines": ("ndjson", "\ufeff" + json_lines(ROWS[:1]) + "\n\ufeff" + json_lines(ROWS[1:])),
    "yaml": ("yaml", yaml.safe_dump(ROWS)),
    "wrapped yaml": ("yml", yaml.safe_dump({"cases": ROWS})),
    "yaml documents": ("yaml", yaml.safe_dump_all(ROWS) + "---\n"),
    "csv": ("CSV", table()),
    "all quoted": ("csv", table(quoting=csv.QUOTE_ALL)),
    "tsv": ("tsv", table(delimiter="\t")),
    "tabs named csv": ("csv", table(delimiter="\t")),
    "semicolons": ("csv", table(delimiter=";")),
    "sep line": ("csv", "sep=;\n" + table(delimiter=";")),
    "odd sep line": ("csv", '"sep=^"\n' + table(delimiter="^")),
    "excel unicode text": ("txt", table(delimiter="\t").replace("\n", "\r\n").encode("utf-16")),
    "doubled cr": ("csv", table().replace("\n", "\r\r\n")),
    "old mac lines": ("csv", table().replace("\n", "\r")),
    "ctrl-z": ("csv", table() + "\x1a"),
    "no last newline": ("csv", table().rstrip()),
    "blank rows": ("csv", "\n,,\n" + table().replace("sums\n", "sums\n\n , ,\n") + ",,\n"),
    "empty columns": ("csv", table([row | {"": "", " ": ""} for row in ROWS])),
    "title": ("csv", "Spring quiz,,\n" + table()),
    "title that is a column name": ("csv", "Question\n" + table()),
    "wide titles": ("csv", "Quiz\nExported,by,me,today\n\n" + table(delimiter=";")),
    "header case and spaces": ("csv", table().replace("question,answer", " QUESTION\xa0, Answer ")),
    "padded cells": ("csv", table().replace(",2005,", " , 2005 , ")),
    "row numbers": ("csv", table([{"": number} | row for number, row in enumerate(ROWS)])),
    "joined tables": ("csv", table(ROWS[:1]) + "\ufeff" + table(ROWS[1:])),
}


@pytest.mark.parametrize(("suffix", "content"), SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_every_saved_form_gives_the_same_cases(read, suffix, content):
    cases = read(suffix, content)
    assert [{"question": case.input, "answer": case.expected, **case.metadata} for case in cases] == ROWS
    assert cases == parse_cases(ROWS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"])
def test_windows_encodings_and_line_endings(save, encoding):
    assert read_text(save("md", table().replace("\n", "\r\n").encode(encoding))) == table()


REFUSALS = [
    ("csv", "input,prompt\na,b", 1, 'input could be any of "input", "prompt". Choose one with --input-field'),
    ("csv", "Quiz\ninput,answer,Target\na,b,c", 2, "--expected-field"),
    ("csv", "input,note,note\na,b,c", 1, 'several columns are named "note"'),
    ("csv", "2+2,4\n3+3,6", 1, 'no input column among "2+2", "4"'),
    ("csv", 'line,kind\n"a\nb",statement\nwhy,question\nc,statement', 1, 'no input column among "line", "kind"'),
    ("csv", "word,opposite\nup,down\nquestion,answer\nin,out", 1, "no input column"),
    ("csv", 'input,answer\n"a\nb",1\nc,d,2', 4, "3 cells, and the header has 2"),
    ("csv", "input,answer\na", 2, "1 cell, and the header has 2"),
    ("csv", "input,answer,\na,b,c", 2, "quotes around text that holds the delimiter"),
    ("csv", "input,,answer\na,b,c", 2, 'column 2 holds "b" but has no name'),
    ("csv", 'input,answer\na,1\n"b,2\nc,3', 3, "a quote opens"),
    ("csv", 'input,answer\n"b,2\n"c",3', 2, "a quote opens"),
    ("csv", 'input,answer\n"say "hi" now",2', 2, "twice"),
    ("csv", '"input,answer\na,1', 1, "a quote opens"),
    ("csv", "input,answer\na,1\n ,2", 3, "input is empty"),
    ("csv", "id,input\n7,a\n\n7,b", 4, 'id "7" is already used by line 2'),
    ("csv", 'input,files\na,"{""a"": }"', 2, 'under "files"'),
    ("csv", "input,files\na,b.py", 2, "files is not an object"),
    ("csv", "input,note,answer\na,x,1\nb,y,2\nTotal,,3", 4, "looks like a total"),
    ("csv", "input,answer\n", None, "no cases"),
    ("csv", "```csv\ninput\na\n```", 1, "code fence"),
    ("csv", b"input\nab\0\ncd\0\n", 2, "not text"),
    ("csv", b"PK\x03\x04\x14\0", 1, "CSV UTF-8"),
    ("xlsx", b"PK\x03\x04\x14\0", None, "CSV UTF-8"),
    ("jsonl", b"\x1f\x8b\x08\0", 1, "not text"),
    ("csv", b"\xef\xbb\xbfinput\r\ncaf\xe9", 2, 'it reads "café". If that is right, add --encoding cp1252'),
    ("csv", "input\ra\rŁódź".encode("cp1250"), 3, 'it reads "£ódŸ"'),
    ("jsonl", '"a"\n"Příliš"'.encode("cp1250"), 2, "such as cp1250"),
    ("yaml", "- a\n- “b”".encode("cp1252"), 2, "--encoding cp1252"),
    ("csv", "input\na".encode("utf-16")[:-1], None, "Save it again"),
    ("csv", b"input\n" + "Привет".encode("cp1251"), 2, "--encoding"),
    ("csv", "input\nこんにちは".encode("shift_jis"), 2, "--encoding"),
    ("csv", "input\n今天天气怎么样".encode("gbk"), 2, "--encoding"),
    ("doc", "input\na", None, "End it in one of .json"),
    ("json", "[]", None, "no cases"),
    ("json", '[\n"a",\n"b",\n]', 3 if sys.version_info >= (3, 13) else 4, "no last comma"),
    ("json", '[\n"a",\n"b', 3, "Unterminated string"),
    ("json", "[\n'a']", 2, "double quotes"),
    ("json", '[\n// note\n"a"]', 2, "no comments"),
    ("json", '["C:\\data"]', 1, "backslash"),
    ("jsonl", '"a"\n{"input": "b}\n"c"', 2, "Invalid control character"),
    ("jsonl", '{"input": "a"},\n{"input": "b"}', 1, "brackets and commas"),
    ("jsonl", '["q", "a"]\n["r", "b"]', 1, "neither text nor an object"),
    ("json", '[{"input": "{"},\n{"input": "a",\n"\\u0069nput": "b"}]', 2, 'key "input" appears twice'),
    ("json", '["NaN",\n{"input": "a", "answer": NaN}]', 2, "cannot be stored as JSON"),
    ("json", '["a",\n{"input": "a", "answer": 1e999}]', 2, "cannot be stored as JSON"),
    ("json", '[\n{"input": "a", "answer": ' + "9" * 5000 + "}]", 1, "too many digits"),
    ("json", '{"n": 1,\n"cases": [\n"a",\n"\\ud83d"]}', 4, "surrogates"),
    ("json", '{"train": [{"input": "a"}], "test": [{"input": "b"}]}', 1, 'any of the lists "train", "test"'),
    ("json", '{"text": "a", "tags": ["b"]}', 1, "no input column"),
    ("json", '{"input": {"role": "user", "content": "a"}}', 1, "the input is not text"),
    ("json", '[{"input": "a", "id": "\\u001b[2J"}]', 1, "control character"),
    ("json", '[{"input": "a", "id": "' + "x" * 201 + '"}]', 1, "longer than 200"),
    ("json", '[{"input": "a", "n": 1, "metadata": {"n": 2}}]', 1, "one value in metadata"),
    ("json", '[{"input": "a", "files": {"a": ""}, "test": "pytest"}]', 1, "test is not a command"),
    ("json", '[{"input": "a", "test": {"command": "x", "arg": []}}]', 1, "test is not a command"),
    ("json", '[{"input": "a", "test": {"command": "x", "args": "-q"}}]', 1, "test is not a command"),
    ("yaml", "- input: a\n  input: b", 1, "appears twice"),
    ("yaml", "cases:\n- a\n- input:\n", 3, "input is empty"),
    ("yaml", "- input: Note: this", 1, "holds a colon"),
    ("yaml", "- input: a\n\texpected: b", 2, "plain spaces"),
    ("yaml", "- expected:\xa0b\n  input: a", 2, "plain spaces"),
    ("yaml", "- é\n- input: Où est #1?", 2, "drop the text from #"),
    ("yaml", "- input: White?\n  expected: #fff", 2, "drop the text from #"),
    ("yaml", "first prompt\nsecond prompt", 1, "Start each case"),
    ("yaml", "- input: {{name}}", 1, "key must be text"),
    ("yaml", "- !!python/name:os.getcwd a", 1, "is not read"),
    ("yaml", "&loop [*loop]", 1, "nested"),
    ("yaml", "- a\n- \x1b[0m", None, "#x001b"),
    ("yaml", "- !<%ED%A0%80> a", None, "not valid YAML"),
    ("yaml", "- <<: a", 1, "merges objects only"),
    *[(suffix[1:], " \n", None, "no cases") for suffix in TEXT_SUFFIXES],
]


@pytest.mark.parametrize(("suffix", "content", "line", "cause"), REFUSALS, ids=[f"{r[0]} {r[3]}" for r in REFUSALS])
def test_a_refusal_names_file_line_and_cause(save, suffix, content, line, cause):
    path = save(suffix, content)
    with pytest.raises(MachineError) as refusal:
        read_cases(path)
    assert str(refusal.value).startswith(f"{path}, line {line}: " if line else f"{path}: ")
    assert cause in str(refusal.value)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "café"), ("cp1250", "Łódź"), ("shift_jis", "はい")])
def test_any_other_encoding_is_refused_until_it_is_named(project, encoding, text):
    project.machine()
    (path := project.root / "quiz.csv").write_bytes(f"input\n{text} {text}\n".encode(encoding))
    assert "--encoding" in project.json("suite", "m", "--cases", path, code=2)["error"]
    assert "Correct --encoding" in project.json("suite", "m", "--cases", path, "--encoding", "rot", code=2)["error"]
    project.json("suite", "m", "--cases", path, "--encoding", encoding)
    assert project.json("runs")[0]["input"] == f"{text} {text}"


@seeded
@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"])),
    st.sampled_from(["", "a×b €1500 ", "charset=windows-1252 "]),
)
def test_utf_8_is_never_taken_for_anything_else(save, text, declaration):
    assert read_text(save("md", declaration + text)) == declaration + text


@pytest.mark.parametrize(
    "name", ["machines/m/instructions.md", "machines/m/model.json", "machines/m/hidden.json", "machine.toml", "old.csv"]
)
def test_another_file_that_is_not_unicode_gets_a_remedy_that_it_has(project, name):
    project.machine()
    (project.root / name).write_bytes("\ncafé".encode("cp1252"))
    error = project.json("suite", "m", *["--baseline", project.root / name] * (name == "old.csv"), code=2)["error"]
    assert f"{name.rpartition('/')[2]}, line 2: this is not Unicode text. Save the file as UTF-8." in error
    assert "--encoding" not in error


def test_a_line_of_keys_that_is_not_unicode_is_not_shown(project, caplog):
    project.machine()
    (project.root / ".env").write_bytes("OPENAI_API_KEY=sk-secret # clé".encode("cp1252"))
    said = project("suite", "m").err + caplog.text
    assert "Save the file as UTF-8" in said
    assert "sk-secret" not in said


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(NotFound, match="no such file"):
        read_cases(tmp_path / "cases.json")
    with pytest.raises(MachineError, match="holds no task"):
        read_cases(tmp_path)


def test_chosen_fields_replace_the_usual_names(read):
    [case] = read("csv", "Answer,Solution,input\na,b,c", input_field="answer", expected_field="solution")
    assert (case.input, case.expected, case.metadata) == ("a", "b", {"input": "c"})


@pytest.mark.parametrize("field", ["input_field", "expected_field"])
def test_a_mistyped_field_is_refused_with_the_columns(read, field):
    with pytest.raises(MachineError, match=f'"gold".*"question", "answer".*--{field.replace("_", "-")}'):
        read("jsonl", json_lines(), **{field: "gold"})


def test_expected_keeps_its_type_in_json_and_is_text_in_a_table(read):
    values = [0, 1.5, False, "007", "", None, [1], {"a": None}]
    cases = read("json", json.dumps([{"input": 12, "ideal": value} for value in values]))
    assert [repr(case.expected) for case in cases] == list(map(repr, values))
    assert cases[0].input == "12"
    assert [case.expected for case in read("csv", "input,target\na,007\nb,\nc,[1]")] == ["007", None, "[1]"]


@pytest.mark.parametrize("text", ["no", "On", "007", "1:30", "2024-01-02", "3.10", "1e3", "0x1F", "1_000", ".nan", "="])
def test_yaml_leaves_text_as_written(read, text):
    [case] = read("yaml", f"- input: {text}\n  expected: {text}  # a comment\n  {text}: key")
    assert (case.input, case.expected, case.metadata) == (text, text, {text: "key"})


def test_yaml_reads_what_json_would(read):
    [case] = read("yaml", "input: a\nexpected: [18, -2.5, true, null, '18', !!str 18, 'a #1']")
    assert repr(case.expected) == "[18, -2.5, True, None, '18', '18', 'a #1']"


def test_yaml_anchors_and_merges(read):
    cases = read("yaml", "base: &base {expected: 1, topic: t}\ncases:\n- {expected: 2, <<: *base, input: a}")
    assert [(case.expected, case.metadata) for case in cases] == [(2, {"topic": "t"})]


@pytest.mark.parametrize(
    ("suffix", "content", "inputs"),
    [
        ("csv", "Quiz\n\nprompt\na; b\nprompt", ["a; b", "prompt"]),
        ("csv", 'input, answer\n " a, b " , 1', [" a, b "]),
        ("tsv", 'input\tanswer\n"Run" is a 3" word\tverb', ['"Run" is a 3" word']),
        ("csv", "input\n" + "x" * 1_000_000, ["x" * 1_000_000]),
        ("jsonl", '"a\u2028b"', ["a\u2028b"]),
        ("jsonl", '{"input": "a", "tags": [{"input": "b"}]}', ["a"]),
        ("json", '{"prompts": ["a", {"input": "b"}]}', ["a", "b"]),
    ],
    ids=["one column", "quoted spaces", "bare quotes", "long cell", "line separator", "one object", "mixed list"],
)
def test_inputs_come_through_whole(read, suffix, content, inputs):
    assert [case.input for case in read(suffix, content)] == inputs


def test_a_code_case_in_every_format(read):
    as_cells = {key: value if isinstance(value, str) else json.dumps(value) for key, value in CODE_CASE.items()}
    wanted = [Case(**CODE_CASE)]
    assert read("json", json.dumps([CODE_CASE])) == read("yaml", yaml.safe_dump([CODE_CASE])) == wanted
    assert read("csv", table([as_cells])) == parse_cases(wanted) == parse_cases([wanted[0].model_dump()]) == wanted


def test_prose_under_a_code_case_name_is_metadata():
    [case] = parse_cases([{"question": "a", "solution": "Add them.", "test": "yes", "metadata": "old"}])
    assert case.metadata == {"solution": "Add them.", "test": "yes", "metadata": "old"}


def test_the_id_recipe_is_fixed_and_ignores_type_and_metadata():
    for item in (ROWS[0], {"input": ROWS[0]["question"], "expected": 2005}):
        assert parse_cases([item])[0].id == "c553e858cec"


def test_ids_survive_reordering_even_among_twins():
    items = ["a", {"input": "a", "level": 1}, {"input": "a", "level": 2}, {"input": "a", "expected": 1}]
    wanted = {case.id: case for case in parse_cases(items)}
    assert len(wanted) == 4
    for order in itertools.permutations(items):
        assert {case.id: case for case in parse_cases(order)} == wanted


def test_repeated_cases_are_kept_and_avoid_explicit_ids():
    stem = parse_cases(["a"])[0].id
    cases = parse_cases(["a", "a", "a", {"id": f"{stem}-2", "input": "b"}, {"id": 0, "input": "c"}])
    assert [case.id for case in cases] == [stem, f"{stem}-3", f"{stem}-4", f"{stem}-2", "0"]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("text", "Put it in a list"),
        ({"input": "a"}, "Put it in a list"),
        ([], "no cases"),
        (["a", None], "Case 2: the case is neither"),
        ([{"input": "a", "expected": datetime.date(2024, 1, 2)}], "type date"),
        ([{"input": "a", "expected": float("nan")}], "Out of range"),
        ([{"input": "a", "expected": 10**5000}], "give it as text"),
        ([{"input": "a", 1: "b"}], "is not text"),
        ([Case(id="x", input="a")] * 2, "already used by case 1"),
    ],
)
def test_python_values_follow_the_same_rules(items, message):
    with pytest.raises(MachineError, match=message):
        parse_cases(items)


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_nesting_limit(read, suffix):
    def nested(depth):
        return '{"cases": [{"input": "a", "expected": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}]}"

    assert len(read(suffix, nested(MAX_NESTING))) == 1
    for depth in (MAX_NESTING + 1, 100_000):
        with pytest.raises(TooLarge, match="line 1: values are nested"):
            read(suffix, nested(depth))


def test_an_alias_bomb_is_refused(read):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 20)]
    with pytest.raises(TooLarge, match="aliases expand"):
        read("yaml", "\n".join(["l0: &l0 []", *levels, "cases: [a]"]))


def test_size_limits(tmp_path, monkeypatch):
    with pytest.raises(TooLarge, match="Case 2: the case is larger"):
        parse_cases(["a", "é" * (MAX_CASE_BYTES // 2)])
    with pytest.raises(TooLarge, match="200 MiB"):
        parse_cases(itertools.repeat("x" * (MAX_CASE_BYTES // 2)))
    path = tmp_path / "cases.csv"
    path.touch()
    os.truncate(path, MAX_CASE_SET_BYTES + 1)
    with pytest.raises(TooLarge, match="file is over"):
        read_cases(path)
    monkeypatch.setattr(reading, "MAX_CASES", 3)
    with pytest.raises(TooLarge, match="Case 4: there are more than"):
        parse_cases(itertools.repeat("a"))


def test_hidden_tests_are_found_by_id_before_input(save):
    cases = parse_cases([{"id": "one", "input": "a"}, "a ", "b"])
    entries = {
        "a": {"files": {"by_input.py": "1"}},
        "one": {"files": {"by_id.py": "2"}, "command": "pytest", "args": ["-q"]},
        "a held-out case": {"command": "true"},
    }
    by_id, by_input, unnamed = attach_hidden(cases, save("json", json.dumps(entries)))
    assert (by_id.hidden, by_id.hidden_test) == ({"by_id.py": "2"}, Command(command="pytest", args=["-q"]))
    assert (by_input.hidden, by_input.hidden_test) == ({"by_input.py": "1"}, None)
    assert unnamed == cases[2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "one JSON object"),
        ('{\n"x": "pytest"}', 'line 2: the entry "x" has the wrong form'),
        ('{"x": {"file": {}}}', "wrong form"),
        ('{"x": {"args": ["-q"]}}', "is not a command"),
        ('{"add": {"files": {"test_more.py": "other"}}}', "hidden tests of its own"),
    ],
)
def test_a_broken_hidden_file_is_refused(save, content, message):
    with pytest.raises(MachineError, match=message):
        attach_hidden([Case(**CODE_CASE)], save("json", content))


cell = st.text("a1é ,;|\t\n\"'#:{\\\u2028", min_size=1, max_size=12).filter(lambda text: text == text.strip())


@seeded
@given(st.lists(st.fixed_dictionaries({"input": cell, "expected": cell}), min_size=1), st.sampled_from(",;\t|"))
def test_what_the_standard_writers_write_is_read_back(read, rows, delimiter):
    cases = read("csv", table(rows, delimiter=delimiter))
    assert [{"input": case.input, "expected": case.expected} for case in cases] == rows
    assert read("json", json.dumps(rows)) == read("jsonl", json_lines(rows)) == cases
    assert read("yaml", yaml.safe_dump(rows)) == cases


@settings(seeded, max_examples=400)
@given(
    st.sampled_from(list(SAVED_FORMS.values())),
    st.integers(0, 250),
    st.integers(0, 20),
    st.binary(max_size=2) | st.text("\"'[]{},:;\n\t\\&*!#-% ", max_size=3).map(str.encode),
)
def test_a_damaged_file_gives_sound_cases_or_a_message(save, form, start, length, damage):
    suffix, content = form
    content = content.encode() if isinstance(content, str) else content
    path = save(suffix, content[:start] + damage + content[start + length :])
    try:
        cases = read_cases(path)
    except MachineError as error:
        assert str(error).startswith(str(path))
    else:
        assert parse_cases(json.loads(case.model_dump_json()) for case in cases) == cases


def test_gsm8k(data):
    cases = read_cases(data / "gsm8k-test.jsonl")
    assert len({case.id for case in cases}) == len(cases) == 1319
    assert (cases[0].input[:13], cases[0].expected) == ("Janet’s ducks", "18")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 1])
def test_json_read_in_pieces_reads_as_a_whole(tmp_path, monkeypatch, encoding, indent):
    monkeypatch.setattr(decoding, "PIECE_CHARACTERS", 40)
    monkeypatch.setattr(json_format, "LOOKAHEAD", 20)
    inputs = [f"Grüße {number}" for number in range(30)]
    text = "".join(json.dumps({"input": one}, indent=indent, ensure_ascii=False) + "\r\n" for one in inputs)
    (path := tmp_path / "cases.jsonl").write_bytes(text.encode(encoding))
    assert [case.input for case in read_cases(path)] == inputs

    path.write_bytes(f'{text}{{"input":\noops}}'.encode(encoding))
    with pytest.raises(MachineError, match=rf"\b{len(text.splitlines()) + 2}\b.*not valid JSON"):
        read_cases(path)
