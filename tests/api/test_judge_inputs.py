"""A judge is shown what its machine chooses of a case, and is asked again when that changes."""

import pytest

from machine_core import judge

CASE = {"id": "c", "input": "Hi.", "expected": "GOLD", "source": "SOURCE", "rubric": "RUBRIC", "note": "NOTE"}
CHOOSY = '{"good": judge(sees_metadata=["source"], sees_expected=False, rubric_from="rubric")}'


def asked(model):
    return [request for request in model.requests if request.is_judge]


def test_a_judge_sees_what_it_is_given_and_no_more(project, model):
    project.machine(evaluator=CHOOSY, cases=[CASE])
    project.json("suite", "m")
    (request,) = asked(model)
    assert ("RUBRIC" in request.system, "source: SOURCE" in request.input) == (True, True)
    assert [word for word in ("GOLD", "NOTE") if word in str(request.body)] == []
    assert "RUBRIC" not in str(model.agent_requests[0].body)


@pytest.mark.parametrize(("column", "verdicts"), [("source", 2), ("rubric", 2), ("note", 1), ("expected", 1)])
def test_a_verdict_is_kept_unless_what_the_judge_sees_has_changed(project, model, column, verdicts):
    project.machine(evaluator=CHOOSY, cases=[CASE])
    project.json("suite", "m")
    project.write("machines/m/cases.json", [CASE | {column: "EDITED"}])
    assert project.json("grade", "m")["graded"] == 1
    assert len(asked(model)) == verdicts


def test_a_judge_that_is_denied_the_answer_is_asked_again(project, model):
    project.machine(evaluator='{"good": judge()}', cases=[CASE])
    project.json("suite", "m")
    project.edit("machines/m/machine.py", "judge()", "judge(sees_expected=False)")
    project.json("grade", "m")
    assert ["GOLD" in request.input for request in asked(model)] == [True, False]


@pytest.mark.parametrize("column", ["source", "rubric"])
def test_a_missing_column_is_refused_before_spending(project, model, column):
    project.machine(evaluator=CHOOSY, cases=[CASE, CASE | {"id": "bare", column: None}])
    assert f'cannot grade 1 case, such as bare. It has no value in the column "{column}"' in project("suite", "m").err
    assert not model.requests


def test_the_verdicts_of_released_stores_are_still_known():
    assert ascii(judge()) == "Judge(model=None, reasoning_effort=None, sees_reasoning=False, guidance='')"
