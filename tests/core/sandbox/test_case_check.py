import itertools

import pytest

from machine_core import Case
from machine_core.sandbox.backend import NoIsolation
from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.test_runners.case_check import check_case
from tests.support.humaneval import humaneval_cases
from tests.support.sandboxes import without_bubblewrap


def expecting(condition):
    imports = "import os, time, unittest\nfrom calc import double\n"
    return f"{imports}class Test(unittest.TestCase):\n    def test(self): assert {condition}"


SOUND = {
    "id": "1",
    "input": "Fix double.",
    "files": {"calc.py": "def double(x): return x", "test_calc.py": expecting("double(1) == 2")},
    "test": {"command": "python", "args": ["-m", "unittest"]},
    "solution": {"calc.py": "def double(x): return 2 * x"},
    "hidden": {"test_hidden.py": expecting("double(5) == 10")},
}


def visible(condition):
    return {"files": SOUND["files"] | {"test_calc.py": expecting(condition)}}


def hidden(condition):
    return {"hidden": {"test_hidden.py": expecting(condition)}}


def never_opened(files):
    raise AssertionError("no sandbox is needed")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"hidden": {}},
        {"hidden": {"test_hidden.py": expecting("double(5) == 10").replace("def test(", "def test_case(")}},
        {"hidden_test": {"command": "python", "args": ["-m", "unittest", "test_hidden"]}},
        {"solution": SOUND["files"] | SOUND["solution"]},
        {
            "files": {"answer": "no", "verify.sh": "grep -q yes answer"},
            "solution": {"answer": "yes"},
            "test": {"command": "sh", "args": ["verify.sh"]},
            "hidden": {"strict.sh": "grep -qx yes answer"},
            "hidden_test": {"command": "sh", "args": ["strict.sh"]},
        },
    ],
)
def test_a_sound_case_is_kept(changes):
    assert check_case(Case(**SOUND | changes), open_sandbox) is None


def test_a_text_case_needs_no_test():
    assert check_case(Case(id="1", input="What is 2 + 2?", expected="4"), never_opened) is None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"files": SOUND["files"] | {"/etc/x": ""}}, "is absolute"),
        ({"solution": {"../calc.py": ""}}, "leaves its folder"),
        ({"hidden": {"calc.py/test_x.py": ""}}, "both a file and a folder"),
        ({"files": {"calc.py": ""}}, "no test file"),
        ({"test": None}, "no test command"),
        ({"test": {"command": ""}}, "is empty"),
        ({"solution": {}}, "no reference solution"),
        ({"solution": {"test_calc.py": ""}}, "changes the test file 'test_calc.py'"),
        ({"hidden": {"test_calc.py": ""}}, "not a new file"),
        ({"hidden": {"helper.py": ""}}, "not a test file"),
    ],
)
def test_a_malformed_case_is_discarded_without_running(changes, reason):
    assert reason in check_case(Case(**SOUND | changes), never_opened)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (visible("double(0) == 0"), "The test passes before the fix."),
        (visible("double(1) == 3"), "The test fails after the fix: 1 test failed."),
        (hidden("double(5) == 11"), "The hidden tests fail after the fix: 1 test failed."),
        (hidden("double(0) == 0"), "The hidden tests pass on the unfixed source."),
        ({"solution": {"calc.py": "import os; os._exit(0)"}}, "The test fails after the fix: the process ended"),
        ({"test": {"command": "python", "args": ["-m", "unittest", "test_calc"]}}, "The test command does not run the"),
        ({"test": {"command": "no-such-runner"}}, "The test command needs 'no-such-runner'"),
    ],
)
def test_a_case_whose_tests_prove_nothing_is_discarded(changes, reason):
    assert check_case(Case(**SOUND | changes), open_sandbox).startswith(reason)


@pytest.mark.parametrize(("when", "condition"), [("before", "double(1) == 2"), ("after", "double(1) == 1")])
def test_a_slow_case_is_discarded(when, condition):
    case = Case(**SOUND | visible(f"({condition} or time.sleep(60)) and double(1) == 2"))
    assert check_case(case, open_sandbox, timeout=5) == f"The test times out {when} the fix (5 s)."


def test_a_flaky_case_is_discarded():
    coin = itertools.cycle([{}, {"heads": ""}])
    case = Case(**SOUND | visible("double(1) == 2 and os.path.exists('heads')"))
    reason = check_case(case, lambda files: open_sandbox(files | next(coin)))
    assert reason == "The test's result differs between repeats after the fix."


def test_without_isolation_no_case_is_blamed():
    with without_bubblewrap(), pytest.raises(NoIsolation):
        check_case(Case(**SOUND), open_sandbox)


def discarded_of_humaneval(data, step):
    cases = humaneval_cases(data)
    assert len({case["input"] for case in cases}) == 164
    return {case["id"]: reason for case in cases[::step] if (reason := check_case(Case(**case), open_sandbox))}


def test_a_sample_of_humaneval_is_kept(data):
    assert discarded_of_humaneval(data, step=50) == {}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_all_of_humaneval_is_kept(data):
    assert discarded_of_humaneval(data, step=1) == {}
