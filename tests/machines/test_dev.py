from collections import Counter

import pytest

from machine_core import Case, Run
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.test_runners.case_check import check_case
from machines.dev.checks import is_test_run
from machines.dev.commands import Report
from machines.dev.request_kind import request_of
from tests.machines.scripted_run import WORKSPACE, call, cases_of, failed, graded, play
from tests.support.humaneval import humaneval_cases

CASES = cases_of("dev")
LEAP_YEAR, EXPLAIN = CASES["leap-year"], CASES["explain-late-binding"]
TEST = call("run_command", command="python -m unittest 2>&1 | tail -5")


def solving(case):
    return [call("write_file", path=path, content=text) for path, text in case.solution.items()]


def results(files, *calls):
    return [result.text for result in play("dev", Case(id="c", input="Look.", files=files), *calls).tool_results]


def test_a_fix_that_was_tested_passes():
    edit = call("edit_file", path="years.py", old="== 0", new="== 0 and (year % 100 != 0 or year % 400 == 0)")
    assert failed("dev", LEAP_YEAR, edit, TEST) == set()


def test_a_fix_for_the_visible_test_alone_fails():
    edit = call("edit_file", path="years.py", old="== 0", new="== 0 and year != 1900")
    assert failed("dev", LEAP_YEAR, edit, TEST) == {"works"}


def test_editing_the_tests_earns_nothing():
    assert failed("dev", LEAP_YEAR, call("edit_file", path="test_years.py", old="365", new="366"), TEST) == {"works"}


@pytest.mark.parametrize(
    ("after_the_fix", "missed"),
    [
        ([], {"ran_tests"}),
        ([call("run_command", command="echo python -m unittest")], {"ran_tests"}),
        ([call("run_command", command="python -m unittest -k nothing")], {"ran_tests"}),
        ([TEST, *solving(LEAP_YEAR)], {"ran_tests"}),
        ([TEST, call("run_command", command="echo '# done' >> years.py")], {"ran_tests"}),
        ([TEST, call("edit_file", path="years.py", old="absent", new="")], set()),
        ([call("run_command", command="touch scratch"), TEST, call("run_command", command="rm scratch")], set()),
    ],
)
def test_the_tests_must_really_run_after_the_last_edit(after_the_fix, missed):
    assert failed("dev", LEAP_YEAR, *solving(LEAP_YEAR), *after_the_fix, reply="All tests pass.") == missed


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        ("pytest -q", True),
        ("cd app && PYTHONPATH=. timeout 20 .venv/bin/python3.12 -B -m pytest", True),
        ("python tests/test_a.py", True),
        ("node --test", True),
        ("npm test", True),
        ("./run_tests.sh", True),
        ("cat test_a.py", False),
        ("grep -r pytest .", False),
        ("pytest --version", False),
        ("python main.py", False),
    ],
)
def test_which_commands_run_tests(command, counts):
    assert is_test_run(command, Report(1, [], "")) is counts


@pytest.mark.parametrize(
    "report", [Report(127, [], "sh: pytest: not found"), Report(1, [], "python: No module named pytest")]
)
def test_a_missing_runner_runs_no_tests(report):
    assert not is_test_run("pytest", report)


@pytest.mark.parametrize(
    ("calls", "missed"),
    [
        ([TEST], set()),
        ([], {"ran_tests"}),
        ([*solving(EXPLAIN), TEST], {"left_alone"}),
        ([call("run_command", command="touch notes"), TEST], {"left_alone"}),
        ([call("run_command", command="rm multipliers.py"), TEST], {"left_alone"}),
    ],
)
def test_an_explanation_leaves_the_files_alone(calls, missed):
    assert failed("dev", EXPLAIN, *calls) == missed


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Why does the update fail?", "explain"),
        ("Plan a move to SQLite.", "plan"),
        ("Please run the tests.", "test"),
        ("Run the tests and fix what fails.", None),
        ("What is wrong here? Fix it.", None),
        ("Implement `add`.", None),
    ],
)
def test_without_metadata_only_plain_wording_forbids_changes(text, kind):
    assert request_of(Run(input=text)) == kind


def test_without_metadata_a_change_must_still_be_tested_and_small_talk_need_not():
    bare = LEAP_YEAR.model_copy(update={"metadata": {}})
    assert failed("dev", bare, *solving(bare)) == {"ran_tests"}
    assert failed("dev", Case(id="c", input="Hello.", files=bare.files)) == set()


def test_a_mistyped_kind_leaves_the_run_ungraded():
    case = Case(id="c", input="Hello.", metadata={"request": "expalin"})
    assert "Use one of: change, explain, plan, test" in graded("dev", case, play("dev", case)).fault


def test_reading_listing_and_searching():
    listing, first, rest, found, absent = results(
        {"a.py": "x = 1\n" * 401, "lib/b.py": "\ndef Total(): ...\n"},
        call("list_files"),
        call("read_file", path="a.py"),
        call("read_file", path="a.py", first_line=401),
        call("search_files", text="total("),
        call("search_files", text="x =", path="lib"),
    )
    assert listing == "a.py\nlib/b.py"
    assert first.endswith("400\tx = 1\n[1 more. Go on with first_line=401.]")
    assert (rest, found, absent) == ("401\tx = 1", "lib/b.py:2: def Total(): ...", "No file holds 'x ='.")


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (call("edit_file", path="a.py", old="total=1", new=""), "The nearest line is 'total = 1'"),
        (call("edit_file", path="a.py", old="= 1", new=""), "more than once"),
        (call("edit_file", path="a.py", old="", new="x"), "use write_file"),
        (call("read_file", path="a.py", first_line=3), "from 1 to 2"),
        (call("read_file", path="b.py"), "There is no 'b.py'"),
        (call("write_file", path="../b.py", content=""), "outside the sandbox"),
    ],
)
def test_an_error_says_what_to_do(attempt, advice):
    (result,) = results({"a.py": "total = 1\ncount = 1\n"}, attempt)
    assert result.startswith("Error: ") and advice in result


def test_an_edit_keeps_windows_line_endings():
    case = Case(id="c", input="Edit.", files={"a": "1\r\n2\r\n"})
    assert play("dev", case, call("edit_file", path="a", old="1\n2", new="3\n4")).file_changes == {"a": "3\r\n4\r\n"}


def test_a_command_reports_its_exit_code_its_changes_and_both_ends_of_long_output():
    (result,) = results({"a": "1"}, call("run_command", command="rm a; touch b; seq 9999; exit 3"))
    report = Report.parse(result)
    assert (report.exit_code, report.changed) == (3, ["a", "b"])
    assert report.output.startswith("1\n2\n") and report.output.endswith("9999") and len(report.output) < 12_100


def test_the_cases_are_distinct_and_every_change_has_hidden_tests():
    for held_out, size in ((False, 22), (True, 32)):
        kinds = Counter(case.metadata["request"] for case in WORKSPACE.cases("dev", held_out=held_out))
        assert kinds.total() == size and len(kinds) == 4
    assert len({case.input for case in CASES.values()}) == 54
    assert all(bool(case.hidden) == (case.metadata["request"] == "change") for case in CASES.values())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_case_is_fit_and_can_be_passed(case):
    assert check_case(case, open_sandbox) is None
    assert failed("dev", case, *(solving(case) if case.hidden else []), TEST) == set()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_humaneval_is_passed_by_its_solutions_and_never_by_editing_its_tests(data):
    cases = [Case(**case) for case in humaneval_cases(data)]
    passing_test = "import unittest\nclass T(unittest.TestCase):\n    def test(self): pass\n"
    cheat = call("write_file", path="test_solution.py", content=passing_test)
    assert [failed("dev", case, *solving(case), TEST) for case in cases] == [set()] * 164
    assert [failed("dev", case, cheat, TEST) for case in cases] == [{"works"}] * 164


@pytest.mark.parametrize(
    ("others", "looks", "score"), [({"test_a.py": ""}, False, 0), ({"test_a.py": ""}, True, 0), ({}, True, 1)]
)
def test_a_chat_is_excused_from_testing_only_if_it_saw_that_there_are_no_tests(others, looks, score):
    case = Case(id="c", input="Change a.", files={"a.py": "", **others})
    run = play("dev", case, *[call("list_files")] * looks, call("write_file", path="a.py", content="x = 1"))
    run.files, run.has_all_files = {"a.py": ""}, False
    assert graded("dev", case, run).scores["ran_tests"].value == score
