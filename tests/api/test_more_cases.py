"""Cases that a model drafts, and cases from runs."""

import json
from contextlib import closing

import pytest

from machine_api.options import JobOptions
from machine_api.service.records import Mark
from machine_api.sessions.session import Session
from machine_api.workspace.case_files import CaseFile
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from tests.support.author import TOPICS, author, text_case
from tests.support.gated import gated

CASES, HELD_OUT = "machines/m/cases.json", "machines/m/holdout.json"


def test_drafted_cases_are_checked_and_repeat_none_on_either_side(project, model):
    project.machine(cases=[text_case(0), text_case(3)])
    project.write(HELD_OUT, [text_case(4) | {"id": "secret"}])
    topics = "<topics>\n" + "\n".join(TOPICS) + "\n</topics>"
    model.script = author([topics], lambda batch: [text_case(3 * batch), text_case(3 * batch + 1), {"input": "Why?"}])
    result = project.json("cases", "draft", "m", "--count", 3, "--holdout", "--author-model", "m")
    assert (result["kept"], result["dropped"]["It is a near-duplicate of another case"]) == (3, 2)
    assert [case["expected"] for case in json.loads(project.read(HELD_OUT))] == [5, 7, 8, 10]
    assert not any(text_case(4)["input"] in request.input for request in model.requests)
    assert project.json("watch", result["job"])["added"] == 0
    assert project.json("check-cases", "m")["kept"] == 6


def test_a_file_that_cannot_be_added_to_is_refused_before_spending(project, model):
    project.machine()
    project.write("machines/m/holdout.csv", "input\nWhy?\n")
    assert "--out FILE.json" in project("cases", "draft", "m", "--holdout").err
    assert not model.requests


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff[\r\n "one",\r\n {"input": "tw\u00f6"}\r\n]'),
        ("a.json", '[{"question": "one", "answer": 1}]'),
        ("a.json", "[]"),
        ("a.jsonl", '{"input": "one"}'),
        ("a.jsonl", ""),
    ],
)
def test_adding_keeps_what_a_file_holds(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text)
    file, new = CaseFile(path, path), Case(id="new", input="a\u2028b", expected="c")
    before = file.cases()
    assert file.add([new]) == [new] and file.add([new]) == []
    assert file.cases() == [*before, new] and list(tmp_path.iterdir()) == [path]


def test_a_list_inside_an_object_is_left_alone(tmp_path):
    (path := tmp_path / "a.json").write_text('{"cases": ["one"]}')
    with pytest.raises(MachineError, match="JSON list"):
        CaseFile(path, path).add([Case(id="new", input="two")])
    assert list(tmp_path.iterdir()) == [path]


def marked(project, text, *mark):
    project.json("run", "m", text)
    run = project.json("runs")[0]["id"]
    project.json("mark", run, *mark)
    return run


def test_runs_become_cases_once_and_never_across_the_split(project, model):
    gated(project, model, held_out=1, cases=1)
    project.json("suite", "m", "--holdout", "--cases", project.write("secret.json", ["kept apart"]))
    marked(project, "fix me", "correct", "Fixed.")
    for text, mark in [("FIX  me", "bad"), ("fine", "good"), ("held out 0", "bad"), ("kept apart", "bad")]:
        marked(project, text, mark)
    project.json("mark", marked(project, "slip", "bad"), "clear")
    project.json("run", "m", "fails", "--eval")

    assert project.json("cases", "from-runs", "m", "--only", "corrected")["kept"] == 1
    result = project.json("cases", "from-runs", "m")
    assert result["dropped"] == {"Its input is a held-out case": 3, "Its input is a case already": 2}
    added = [(case["input"], case.get("expected")) for case in json.loads(project.read(CASES))[1:]]
    assert added == [("fix me", "Fixed."), ("fine", "No."), ("fails", None)]
    assert project.json("cases", "from-runs", "m")["kept"] == 0
    project.json("cases", "from-runs", "m", "--holdout")
    assert [case["input"] for case in json.loads(project.read(HELD_OUT))] == ["held out 0", "kept apart"]


def test_a_later_exchange_becomes_a_case_with_its_talk(project, model):
    project.machine(cases=1)
    model.script = lambda request: "Sure."
    for opening in ("Cancel my order.", "Send my order."):
        with project.client() as client, closing(Session(client, "m", JobOptions())) as chat:
            chat.say(opening)
            chat.say("Yes.")
            chat.mark(Mark(mark="correct", text="Done."))
    assert project.json("cases", "from-runs", "m")["added"] == 2
    project.json("suite", "m", "--concurrency", 1)
    assert [said["content"] for said in model.requests[-1].messages[1:]] == ["Send my order.", "Sure.", "Yes."]


def test_the_last_mark_decides_what_is_exported_and_can_be_taken_back(project, model):
    def exported():
        return len(project("export", "m").out.splitlines())

    project.machine(cases=1)
    model.script = lambda request: request.input
    project.json("suite", "m")
    passing = project.json("runs")[0]["id"]
    project.json("mark", passing, "bad")
    assert exported() == 0
    assert (project.json("mark", passing, "clear")["marks"], exported()) == (1, 1)
    ungraded = marked(project, "from production", "bad")
    project.json("mark", ungraded, "good")
    assert exported() == 2
