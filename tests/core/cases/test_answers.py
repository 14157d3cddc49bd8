"""Cases mean what their authors meant: which choice is right, several answers, and the parts of a problem."""

import csv
import json
import random
import shlex

import numpy
import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_api.options import JobOptions
from machine_api.service.serving import LiveRequest
from machine_core.cases.choices import doubt_about, offered
from machine_core.cases.reading import parse_cases, read_cases
from machine_core.cases.template import literal_in
from machine_core.grading.expected import EXPECTED
from machine_core.improve.gate.propose import GateSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.options import ModelOptions
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from tests.support.seeded import seeded

CITIES, BLOOD, SMALL = ["Rome", "Lima", "Oslo", "Bern"], ["B", "A", "O", "AB"], ["2", "4", "1", "3"]
TEMPLATE = r"{{question}}\n{{choices}}"
CHOICE = '{"right": choice()}'


def quiz(*answers, choices=CITIES):
    return [{"question": f"Q{n}?", "choices": choices, "answer": answer} for n, answer in enumerate(answers)]


def letters(rows, **reading):
    cases = parse_cases(rows, **reading)
    return doubt_about(lambda: cases) or " ".join("".join(EXPECTED["one of the choices"](case)) for case in cases)


def save(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [rows[0], *(row.values() for row in rows)]:
            book.active.append(list(map(str, row)))
        book.save(path)
    else:
        path.write_text(json.dumps(rows))
    return path


@pytest.mark.parametrize(
    ("rows", "meant"),
    [
        (quiz(0, 1, 3), "A B D"),
        (quiz(1, 2, 4), "A B D"),
        (quiz("1", 2.0, "4"), "A B D"),
        (quiz("A", "Lima", 4), "A B D"),
        (quiz(1, 2, choices=["yes", "no"]), "A B"),
        (quiz("B", "O", choices=BLOOD), "A C"),
        (quiz("B", "D", choices=BLOOD), "B D"),
        (quiz("AB", choices=BLOOD) + quiz("Lima"), "D B"),
        (quiz(2, choices=SMALL) + quiz(12, choices=[10, 12]), "A B"),
        (quiz(2, choices=SMALL) + quiz(0), "C A"),
        (quiz("1", "2", choices={"label": ["1", "2", "3"], "text": CITIES[:3]}), "1 2"),
        (
            quiz("A, C", "AC", ["A", "C"], "A and C", "c/a", "(A), (C)", "['A', 'C']", "[A, C]", "A、C"),
            " ".join(["AC"] * 9),
        ),
        (quiz([0, 2], "1, 3", "[1, 2]", ["Rome", "Bern"]), "AC BD BC AD"),
        (quiz("[1, 2]", "[3, 9]", choices=["[3, 9]", "[1, 2]"]), "B A"),
        ([{"input": "Q\nA) x\nB) \nC) z\nD) \nReply.", "answer": answer} for answer in (1, 3)], "A C"),
        (quiz("BAD", "E", 7, None), "   "),
        ([{"input": "I. This\nII. That\nA) x\nB) y", "answer": answer} for answer in (0, 1)], "A B"),
    ],
)
def test_the_whole_file_shows_which_choice_is_meant(rows, meant):
    assert letters(rows) == meant
    assert letters(parse_cases(rows)[:1]) == meant.split(" ")[0]


@pytest.mark.parametrize(
    ("rows", "remedies"),
    [
        (quiz(1, 2, 3), {0: "B C D", 1: "A B C"}),
        (quiz("A", 2), {0: "A C", 1: "A B"}),
        (quiz(0, 2, 4), {0: "A C ", 1: " B D"}),
        (quiz("A", "B", choices=BLOOD), {"letter": "A B", "text": "B A"}),
        (quiz("B", "O", "D", choices=BLOOD), {"letter": "B C D", "text": "A C D"}),
        (quiz(2, 3, choices=SMALL), {0: "C D", 1: "B C", "text": "A D"}),
    ],
)
def test_what_could_be_either_is_refused_with_remedies_that_work(rows, remedies):
    for way, meant in remedies.items():
        assert f"--choices-from {way}" in letters(rows)
        assert letters(rows, choices_from=way) == letters(parse_cases(rows), choices_from=way) == meant
        assert letters([row | {"Choices_From": way} for row in rows]) == meant
    assert "cannot tell" in doubt_about(lambda: parse_cases(rows)[:2])


def test_one_case_may_speak_for_its_file():
    first, *rest = quiz(1, 2, 3)
    assert letters([first | {"choices_from": 1}, *rest]) == "A B C"
    with pytest.raises(MachineError, match="Give one of 0, 1, letter, text"):
        parse_cases(rest, choices_from=2)


def test_cases_that_no_file_gave_count_from_0_if_they_show_it():
    def stored(*answers):
        return [Case(id=str(one), input="?", expected=one, metadata={"choices": CITIES}) for one in answers]

    assert EXPECTED["one of the choices"](stored(2)[0]) == ["C"]
    assert doubt_about(lambda: stored(0, 2)) is None
    assert "cannot tell" in doubt_about(lambda: stored(1, 2))
    assert "cannot tell" in doubt_about(lambda: stored(2, 4))


@pytest.mark.parametrize("seed", range(200))
def test_a_file_is_read_as_its_author_meant_or_refused(seed):
    rng, rows, meant = random.Random(seed), [], []
    way, pool = rng.choice([0, 1, "letter", "text"]), rng.choice([list("ABCDO"), list("012345"), [*CITIES, "A", "1"]])
    for number in range(rng.randint(1, 6)):
        choices = rng.sample(pool, rng.randint(2, 4))
        place = rng.randrange(len(choices))
        answer = {0: place, 1: str(place + 1), "letter": "ABCD"[place], "text": choices[place]}[way]
        rows.append({"question": f"Q{number}?", "choices": choices, "answer": answer})
        meant.append("ABCD"[place])
    assert letters(rows, choices_from=way) == " ".join(meant)
    assert letters(rows) == " ".join(meant) or f"--choices-from {way}" in letters(rows)
    assert [case.expected for case in parse_cases(rows)] == [row["answer"] for row in rows]
    assert [case.id for case in parse_cases(rows)] == [parse_cases([row], choices_from=1)[0].id for row in rows]


def test_the_decision_is_made_before_choosing_cases_and_lasts_through_regrading(project, model):
    project.machine(evaluator=CHOICE, settings=f"input_template={TEMPLATE!r}", cases=quiz(2, 4))
    model.script = lambda request: "Answer: B"
    suite = project.json("suite", "m", "--limit", 1)
    assert (suite["passed"], project.newest_run()["run"]["expected"]) == (1, 2)
    assert project.json("resume", suite["job"], "--regrade")["passed"] == 1
    assert project.json("grade", "m", "--all")["passed"] == 1


def test_cases_that_come_straight_to_the_api_must_show_how_they_count(project, model):
    project.machine(evaluator=CHOICE)
    cases = [Case(id=str(one), input="?", expected=one, metadata={"choices": CITIES}) for one in (1, 2, 3)]
    with project.client() as client, pytest.raises(MachineError, match="cannot tell which choice"):
        client.submit(
            SuiteSpec(machine=client.upload(client.load("m")), cases=client.upload_cases(cases)), JobOptions()
        )
    assert not model.requests


def test_the_single_case_that_a_search_tries_first_need_not_show_how_its_set_counts(project, model):
    project.machine(evaluator=CHOICE)
    text = f"Which of {CITIES}?"
    cases = [Case(id=str(one), input=text, expected=one, metadata={"choices": CITIES}) for one in (1, 0, 3)]
    with project.client() as client:
        machine = client.upload(client.load("m"))
        whole, first = (client.upload_cases(some, held_out=True) for some in (cases, cases[:1]))
        sides = dict.fromkeys(("live", "candidate", "current"), machine)
        trial = SuiteSpec(machine=machine, cases=first, grade=False)
        job = client.submit(GateSpec(**sides, cases=whole, trials=1, change="none", live_trial=trial), JobOptions())
        assert client.wait(job.job).status == "done"


@pytest.mark.parametrize("columns", [{"choices": CITIES}, dict(zip("ABCD", CITIES, strict=True))])
def test_a_choice_is_not_graded_unless_the_model_sees_the_choices(project, model, columns):
    project.machine(evaluator=CHOICE, cases=[{"question": "Peru?", "answer": "B", **columns}])
    model.script = lambda request: "Answer: B"
    assert "would not see the choices of 1 case" in project.json("suite", "m", code=2)["error"]
    assert not model.requests
    project.write("machines/m/instructions.md", "Pick A for Rome, B for Lima, C for Oslo or D for Bern.")
    assert project.json("suite", "m")["passed"] == 1


def test_a_served_request_is_not_held_to_the_rubric_s_need_of_choices(project):
    project.machine(evaluator=CHOICE)
    project.json("commit", "m", "--edits", "--force")
    with project.client() as client:
        options, metadata = client.model_options(ModelOptions()), {"options": ["fast", "brief"]}
        request = LiveRequest(project="test", machine="m", input="Hi.", metadata=metadata, options=options)
        assert client.service.serving.run(request).output == "Hi."


def test_each_machine_of_a_tree_is_held_to_its_own_need_of_choices(project, model):
    project.machine()
    project.machine("m/quiz", evaluator=CHOICE, cases=[{"question": "Peru?", "answer": "B", "choices": CITIES}])
    project.write(
        "machines/m/quiz/machine.py",
        """
        from machine_core import Criterion, choice, define_child
        from ..machine import machine as parent
        machine = define_child(
            parent, name="m/quiz", intent="Pick.", instructions="Pick one.",
            rubric={"right": Criterion("It is right.")}, evaluator={"right": choice()},
        )
        """,
    )
    assert "would not see the choices" in project.json("suite", "m", "--tree", code=2)["error"]
    assert not model.requests


def test_only_a_machine_that_grades_choices_is_refused(project, model):
    file = save(project.root / "quiz.csv", quiz(1, 2, 3))
    model.script = lambda request: "Answer: A"
    suite = ("suite", "--cases", file, "--input-template", TEMPLATE, "--model", "m", "--grader")
    assert "--choices-from 0 or --choices-from 1" in project.json(*suite, "choice", code=2)["error"]
    assert not model.requests
    assert project.json(*suite, "choice", "--choices-from", 1)["passed"] == 1
    assert project.json(*suite, "number")["graded"] == 3


NAMES = ["NYC", "O'Neill's \"city\""]
SQUAD = {"text": NAMES, "answer_start": [3, 14]}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "cell",
    [
        json.dumps(NAMES),
        str(NAMES),
        str(numpy.array(NAMES)),
        json.dumps(SQUAD),
        str(SQUAD),
        str({key: numpy.array(value, dtype=object) for key, value in SQUAD.items()}),
    ],
)
def test_a_list_in_a_cell_is_several_answers(tmp_path, suffix, cell):
    rows = [{"question": "a", "answer": cell}, {"question": "b", "answer": "[1, 2]"}, {"question": "c", "answer": "x"}]
    listed, interval, plain = cases = read_cases(save(tmp_path / f"a.{suffix}", rows))
    assert list(map(EXPECTED["text"], cases)) == [[*NAMES, cell], ["[1, 2]"], ["x"]]
    assert [number.value for number in EXPECTED["a number"](interval)] == [1, 2]
    assert EXPECTED["a number"](listed) == EXPECTED["a number"](plain) == []
    assert [(case.id, case.expected) for case in cases] == [(case.id, case.expected) for case in parse_cases(rows)]
    assert parse_cases(pandas.DataFrame(rows)) == cases


def test_a_list_that_is_itself_the_answer(tmp_path):
    def texts(name, *answers, **more):
        cases = read_cases(save(tmp_path / name, [{"input": "a", "answer": one, **more} for one in answers]))
        return EXPECTED["text"](cases[0])

    assert texts("a.csv", "[1, 2]", "[3]") == ["[1, 2]"]
    assert texts("a.csv", "[1, 2]", "['x']") == texts("a.json", "[1, 2]", expected_is="list") == ["1", "2", "[1, 2]"]
    assert texts("a.json", "['x']") == texts("a.csv", "['x']", expected_is="text") == ["['x']"]
    assert texts("a.csv", "[['x'], ['y']]") == ["[['x'], ['y']]"]


@seeded
@given(
    st.lists(st.text("ab1 '\"\\\n,[]é(array", max_size=12), min_size=1, max_size=4),
    st.text("[]{}'\"\\1e,: (a", max_size=12),
)
def test_a_printed_list_is_read_back_and_nothing_else_raises(items, noise):
    for printed in (
        json.dumps(items),
        str(items),
        str(numpy.array(items, object)),
        str([numpy.array(items)])[1:-1].join(["{'text': ", "}"]),
    ):
        assert literal_in(printed) in (items, {"text": items})
    assert isinstance(literal_in(f"[{noise}"), str | list)


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_squad_s_answers_and_unanswerable_questions(project, model, suffix):
    rows = [{"question": "Where?", "answers": SQUAD}, {"question": "Why?", "answers": {"text": [], "answer_start": []}}]
    model.script = lambda request: "Unanswerable." if "Why" in request.input else "NYC"
    suite = ("suite", "--cases", save(project.root / f"a.{suffix}", rows), "--model", "m", "--grader", "exact")
    assert "the model is not told" in project.json(*suite, code=2)["error"]
    assert not model.requests
    told = ("--input-template", '{{question}} If there is no answer, reply "unanswerable".')
    assert (
        project.json(*suite, *told)["passed"]
        == project.json(*suite, *told, "--expected-field", "answers")["passed"]
        == 2
    )


@pytest.mark.parametrize("place", [3, 3.0, "3", None])
def test_squad_s_answers_are_read_however_an_export_wrote_their_places(place):
    shapes = {"text": ["x"], "answer_start": [place]}, [{"text": "x", "answer_start": place}]
    cases = [case for answers in shapes for case in parse_cases([{"question": "a", "answers": answers}])]
    assert [EXPECTED["text"](case) for case in cases] == [["x"], ["x"]]


def test_only_squad_s_column_of_answers_is_the_expected_one():
    [spans] = parse_cases([{"question": "a", "answers": [{"text": "x", "answer_start": 1}]}])
    [options] = parse_cases([{"question": "a", "answers": ["x", "y"], "correct": 1}])
    assert (EXPECTED["text"](spans), options.expected) == (["x"], None)
    assert (spans.id, list(spans.metadata)) == (options.id, ["answers"])


def hint(rows, **reading):
    said = []
    parse_cases(rows, notify=said.append, **reading)
    return shlex.split(said[0].partition("--input-template")[2])[0] if said else None


@pytest.mark.parametrize(
    "names",
    [
        "A B C D",
        "a b c d",
        "option_a option_b option_c option_d",
        "choice1 choice2 choice3 choice4",
        "opa opb opc opd",
        "ending0 ending1 ending2 ending3",
        "answerA answerB answerC answerD",
    ],
)
def test_the_hint_for_columns_of_choices_holds_them_all_and_works(names):
    names = names.split()
    rows = [{"It's asked": "Q?", **dict(zip(names[:count], CITIES, strict=False)), "answer": count} for count in (3, 4)]
    template = hint(rows, input_field="It's asked")
    assert hint(rows, input_template=rf"{{{{It's asked}}}}\n{{{{{names[0]}}}}}") == template
    assert hint(rows, input_template=template) is None
    assert parse_cases(rows, input_template=template)[1].input == "Q?\nA) Rome\nB) Lima\nC) Oslo\nD) Bern"
    assert letters(rows, input_template=template) == "C D"


@pytest.mark.parametrize(
    "name",
    [
        "contexts",
        "premise",
        "choice1",
        "Hypothesis",
        "retrieved_contexts",
        "sentence2",
        "ctx",
        "Passage 1",
        "documents",
    ],
)
def test_an_unused_part_of_the_problem_draws_the_warning(name):
    rows = [{"question": "q", name: "Seen."}, {"question": "r"}]
    assert [case.input for case in parse_cases(rows, input_template=hint(rows))] == ["q\nSeen.", "r"]


def test_other_columns_draw_no_warning_and_a_mistyped_one_is_refused():
    assert hint([dict.fromkeys(["question", "context_id", "num_choices", "correct_option", "a", "topic"], "x")]) is None
    with pytest.raises(MachineError, match='"contexts" is not among "question", "context"\\.'):
        parse_cases([{"question": "q", "context": "c"}], input_template="{{contexts}} {{question}}")


def test_a_typed_line_break_before_a_letter():
    [case] = parse_cases([{"q": r"\nu"}], input_template=r"{{q}}\nanswer:\nNow $\\neq$")
    assert case.input == "\\nu\nanswer:\nNow $\\neq$"


@pytest.mark.parametrize("cell", ["['x', 'y']", "['x' 'y']", '["x", "y"]', "{'text': ['x', 'y'], 'label': ['A', 'B']}"])
def test_choices_in_a_cell_get_letters_but_other_lists_stay(cell):
    [case] = parse_cases([{"numbers": "[3, 1]", "choices": cell}], input_template=r"{{numbers}}\n{{choices}}")
    assert (case.input, offered("", case.metadata)) == ("[3, 1]\nA) x\nB) y", {"A": "x", "B": "y"})
