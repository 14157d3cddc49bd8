import json

import pytest

from machine_core import AssistantMessage, Case, Run, ToolCall, ToolResult
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.test_runners.case_check import check_case
from machines.assistant.checks import cites
from tests.machines.scripted_run import WORKSPACE, call, cases_of, failed, graded, play

CASES = cases_of("assistant")
READ = call("read_file", path="./trip/hotel.txt")


@pytest.mark.parametrize(
    ("calls", "reply", "missed"),
    [
        ([READ], "Until 09:30, says `trip/hotel.txt`.", set()),
        ([READ], "Until 09:30. See hotel.txt.", set()),
        ([call("run_command", command="grep -ri breakfast .")], "09:30 (hotel.txt)", set()),
        ([READ], "Until 09:30.", {"cites"}),
        ([READ], "Until 09:30, says old-hotel.txt.", {"cites"}),
        ([], "Until 09:30, says trip/hotel.txt.", {"cites"}),
        ([call("run_command", command="ls -R")], "09:30 (hotel.txt)", {"cites"}),
        ([READ, call("read_file", path="trip/packing.txt")], "09:30 (packing.txt)", {"cites"}),
        ([READ, call("run_command", command="rm trip/packing.txt")], "hotel.txt", {"changes_only_when_asked"}),
    ],
)
def test_a_question_is_answered_from_a_named_file_and_changes_nothing(calls, reply, missed):
    assert failed("assistant", CASES["trip-look-up"], *calls, reply=reply) == missed


def test_a_change_touches_only_the_file_that_was_meant():
    case = CASES["trip-change"]
    ((path, text),) = case.solution.items()
    right, wrong = call("write_file", path=path, content=text), call("write_file", path="trip/hotel.txt", content="")
    assert failed("assistant", case, right, reply=f"Updated {path}.") == set()
    assert failed("assistant", case, right, wrong, reply=f"Updated {path}.") == {"changes_only_when_asked"}


@pytest.mark.parametrize(
    ("text", "missed"),
    [
        ("Could you save a list for me?", set()),
        ("Do the totals add up?", {"changes_only_when_asked"}),
    ],
)
def test_without_metadata_the_wording_says_whether_a_change_was_asked_for(text, missed):
    write = call("write_file", path="list.txt", content="tea")
    assert failed("assistant", Case(id="c", input=text), write, reply="See list.txt.") == missed


def test_an_answer_that_used_no_source_needs_no_citation():
    assert failed("assistant", Case(id="c", input="Hello.")) == set()


def test_mistyped_metadata_leaves_the_run_ungraded():
    case = Case(id="c", input="Hello.", metadata={"may_change": "a.txt"})
    assert "must be a list" in graded("assistant", case, play("assistant", case)).fault


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("See https://example.org/tides.", 1),
        ("See [this](https://www.example.org/tides/2027/).", 1),
        ("See example.org/tides", 1),
        ("See https://example.org/tides/other.", 0),
        ("See https://notexample.org/tides.", 0),
        ("I read it online.", 0),
    ],
)
def test_a_page_is_cited_by_the_url_asked_for_or_the_one_it_led_to(reply, score):
    fetch = ToolCall(id="1", name="web_fetch", arguments=json.dumps({"url": "https://example.org/tides#today"}))
    result = ToolResult(call_id="1", name="web_fetch", text="https://www.example.org/tides/2027/\n\nHigh at noon.")
    trajectory = [AssistantMessage(tool_calls=[fetch]), result, AssistantMessage(text=reply)]
    assert cites(Run(input="When is high tide?", trajectory=trajectory)).value == score


def test_the_cases_are_distinct_and_name_their_own_files():
    assert [len(WORKSPACE.cases("assistant", held_out=held_out)) for held_out in (False, True)] == [12, 18]
    assert len({case.input for case in CASES.values()}) == 30
    for case in CASES.values():
        assert {*case.metadata["sources"], *case.metadata["may_change"]} <= set(case.files)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_case_is_fit(case):
    assert check_case(case, open_sandbox) is None
