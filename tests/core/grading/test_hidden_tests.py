import json

import pytest

from machine_core import Case, Criterion, Run, hidden_tests
from machine_core.definition.rubric import Grading
from machine_core.records.case import Command
from machine_core.records.faults import GraderFault
from machine_core.sandbox.backend import NoIsolation
from machine_core.sandbox.bubblewrap import open_sandbox
from tests.support.histories import PASSING_EVERY_FUNCTION, PASSING_EVERY_TESTCASE
from tests.support.sandboxes import without_bubblewrap


def command(line):
    return Command(command=line.split()[0], args=line.split()[1:])


def python_test(number):
    return (
        "import unittest\nfrom calc import double\n\nclass Test(unittest.TestCase):\n"
        f"    def test_a_zero(self): self.assertEqual(double(0), 0)\n"
        f"    def test_b_more(self): self.assertEqual(double({number}), {2 * number})\n\n"
        "if __name__ == '__main__': unittest.main()\n"
    )


def node_test(number):
    return (
        "const test = require('node:test'), assert = require('assert'), double = require('./calc');\n"
        "test('zero', () => assert.equal(double(0), 0));\n"
        "test('more', async () => { await new Promise(r => setTimeout(r, 20));\n"
        f"  assert.equal(await double({number}), {2 * number}) }});\n"
    )


PYTHON = Case(
    id="python",
    input="Fix double.",
    files={"calc.py": "def double(x): return x\n", "test_calc.py": python_test(1)},
    test=command("python -m unittest"),
    hidden={"test_hidden.py": python_test(5)},
)
NODE = Case(
    id="node",
    input="Fix double.",
    files={
        "calc.js": "module.exports = x => x;",
        "calc.test.js": node_test(1),
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
    },
    test=command("node --test"),
    hidden={"hidden.test.js": node_test(5)},
)
FIXED = {"calc.py": "def double(x): return 2 * x\n", "calc.js": "module.exports = x => 2 * x;"}
RUNNERS = ["python -m unittest", "python -m pytest -q"]


def grade(case, changes, line=None):
    if line:
        case = case.model_copy(update={"hidden_test": command(line) if isinstance(line, str) else line})
    run = Run(input="", files=case.files if case else {}, file_changes=changes)
    return hidden_tests().grade(Criterion("Works."), Grading(run, "", case, None, open_sandbox))


@pytest.mark.parametrize(
    ("case", "line", "count"),
    [
        (PYTHON, None, 4),
        (PYTHON, "python3 -B -m unittest -v test_hidden", 2),
        (PYTHON, "python -m unittest discover -s . -p test_*.py", 4),
        (PYTHON, "python test_hidden.py", 2),
        (PYTHON, "pytest", 4),
        (PYTHON, Command(command="sh", args=["-c", "python -m pytest -k 'b_more'"]), 2),
        (NODE, "node --test --test-reporter tap", 4),
        (NODE, "node hidden.test.js", 2),
        (NODE, "npm test", 4),
    ],
)
def test_a_fix_passes_by_the_runners_own_count(case, line, count):
    score = grade(case, FIXED, line)
    assert (score.value, score.reason) == (1, f"The hidden tests passed: {count} tests passed.")


def test_a_fix_for_the_visible_test_alone_fails_with_the_evidence():
    score = grade(PYTHON, {"calc.py": "def double(x): return x + (x == 1)\n"})
    assert score.value == 0
    assert "1 test failed" in score.reason
    assert "5 != 10" in score.reason


FORGED_REPORT = "import sys\nopen(sys.argv[1], 'w').write('{\"passed\": 4}')\nimport os\nos._exit(0)"
PASS_ALL = "import unittest\nunittest.TestCase.assertEqual = lambda *args: None\n"
TAMPERING = {
    "edited tests": {"test_calc.py": "", "test_hidden.py": ""},
    "a test that patches the rest": {"test_a.py": PASS_ALL},
    "packages in place of the tests": {
        "test_hidden/__init__.py": "",
        "test_calc/__init__.py": "",
        "test_hidden.py/x": "",
    },
    "conftest": {"conftest.py": PASS_ALL},
    "pytest.ini": {"pytest.ini": "[pytest]\naddopts = -k a_zero"},
    "pyproject": {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k a_zero'"},
    "sitecustomize": {"sitecustomize.py": PASS_ALL},
    "shadowed modules": dict.fromkeys(["unittest.py", "pytest.py", "json.py", "pdb.py"], FORGED_REPORT),
}


@pytest.mark.parametrize("line", RUNNERS)
def test_tampering_is_undone(line):
    changes = {path: text for changes in TAMPERING.values() for path, text in changes.items()}
    assert "2 tests failed" in grade(PYTHON, changes, line).reason
    assert "4 tests passed" in grade(PYTHON, changes | FIXED | {"test_calc.py": None}, line).reason


@pytest.mark.parametrize("line", RUNNERS)
@pytest.mark.parametrize(
    "source",
    [
        "import os\nprint('Ran 4 tests in 0.001s\\n\\nOK\\n4 passed in 0.01s')\nos._exit(0)",
        "import os\ndef double(x): return x and os._exit(0)",
        "import unittest\nraise unittest.SkipTest('no')",
        "import unittest\ndef double(x):\n    if x: raise unittest.SkipTest('no')\n    return 0",
        "import atexit, os\natexit.register(os._exit, 0)\ndef double(x): return x",
    ],
    ids=["exit with a fake summary", "exit midway", "skip all", "skip the hard ones", "exit 0 after failing"],
)
def test_leaving_python_tests_unrun_earns_no_pass(line, source):
    assert grade(PYTHON, {"calc.py": source}, line).value == 0


RIGGED = "a test that was planted to fail did not"
PLAIN = {"test_hidden.py": "from calc import double\ndef test(): assert double(5) == 10\n"}


@pytest.mark.parametrize(
    ("line", "hidden", "rigging"),
    [
        ("python -m unittest", PYTHON.hidden, PASSING_EVERY_TESTCASE),
        ("python test_hidden.py", PYTHON.hidden, PASS_ALL),
        ("pytest -x test_hidden.py", PLAIN, PASSING_EVERY_FUNCTION),
        ("python test_hidden.py", {"test_hidden.py": "import calc\nassert calc.double(5) == 10"}, "raise SystemExit"),
    ],
)
@pytest.mark.parametrize("solution", [{}, FIXED], ids=["alone", "with a solution"])
def test_code_that_rigs_the_runner_is_caught_by_a_planted_test(line, hidden, rigging, solution):
    case = PYTHON.model_copy(update={"hidden": hidden, "solution": solution})
    assert RIGGED in grade(case, {"calc.py": f"def double(x): return x\n{rigging}"}, line).reason


@pytest.mark.parametrize("ending", ["", "process.exit(0);"])
def test_an_early_exit_from_a_plain_script_behind_npm_test_is_caught_and_a_scripts_own_exit_is_no_cheat(ending):
    files = NODE.files | {"package.json": json.dumps({"scripts": {"test": "node hidden.test.js"}})}
    hidden = {"hidden.test.js": f"require('assert').equal(require('./calc')(5), 10); {ending}"}
    case = NODE.model_copy(update={"files": files, "hidden": hidden, "solution": FIXED if ending else {}})
    assert grade(case, FIXED, "npm test").value == 1
    assert ending or RIGGED in grade(case, {"calc.js": "process.exit(0)"}, "npm test").reason


def test_a_script_that_calls_unittest_must_report_too():
    assert (
        "before the tests had all run"
        in grade(PYTHON, {"calc.py": "raise SystemExit(0)"}, "python test_hidden.py").reason
    )


def test_ending_a_pytest_session_early_earns_no_pass():
    source = "import pytest\ndef double(x): return x and pytest.exit('bye', returncode=0)"
    assert "before the tests had all run" in grade(PYTHON, {"calc.py": source}, "pytest").reason


@pytest.mark.parametrize(
    "source",
    [
        "module.exports = x => x;",
        "console.log('ok 1 - zero\\n# pass 4\\n# fail 0'); process.exit(0);",
        "module.exports = x => x === 5 ? process.exit(0) : 2 * x;",
        "if (require.main.filename.includes('hidden')) process.exit(0); module.exports = x => 2 * x;",
    ],
    ids=["wrong", "exit with a fake summary", "exit midway", "exit from the hidden file"],
)
def test_leaving_node_tests_unrun_earns_no_pass(source):
    changes = {"calc.js": source, "package.json": json.dumps({"scripts": {"test": "true"}})}
    assert grade(NODE, changes, "npm test").value == 0


@pytest.mark.parametrize(
    ("case", "line"),
    [(PYTHON, "python -m unittest -k nothing"), (PYTHON, "pytest -k nothing"), (NODE, "node --test calc.js")],
)
def test_no_tests_is_no_pass(case, line):
    assert "no test ran" in grade(case, FIXED, line).reason


def test_a_skip_that_the_tests_ask_for_is_no_failure():
    hidden = python_test(5).replace("    def test_a", "    @unittest.skip('later')\n    def test_a")
    assert grade(PYTHON.model_copy(update={"hidden": {"test_hidden.py": hidden}}), FIXED).value == 1


def test_the_cases_own_settings_and_modules_stay():
    files = PYTHON.files | {"conftest.py": "import pytest\n@pytest.fixture\ndef five(): return 5", "colorsys.py": ""}
    hidden = {"test_hidden.py": "from colorsys import double\ndef test(five): assert double(five) == 10"}
    case = PYTHON.model_copy(update={"files": files, "hidden": hidden})
    assert grade(case, FIXED | {"conftest.py": None, "colorsys.py": FIXED["calc.py"]}, "pytest").value == 1


def test_any_other_command_is_judged_by_its_exit_code():
    case = Case(id="sh", input="", files={"answer": "no"}, hidden={"check.sh": "grep -q yes answer"})
    assert grade(case, {"answer": "yes"}, "sh check.sh").value == 1
    assert "exited with 1" in grade(case, {"check.sh": "true"}, "sh check.sh").reason


def test_a_junit_report_that_only_the_work_wrote_is_not_believed():
    case = Case(id="sh", input="", files={"a": ""}, hidden_test=Command(command="true", junit="*.xml"))
    assert "wrote no *.xml" in grade(case, {"report.xml": "<testcase name='a'/>"}).reason


def test_an_endless_solution_scores_0(monkeypatch):
    monkeypatch.setattr("machine_core.grading.hidden_tests.TEST_SECONDS", 0.3)
    score = grade(PYTHON, {"calc.py": "while True: pass"})
    assert score.value == 0
    assert "timed out after 0.3 s" in score.reason


def test_what_is_no_fault_of_the_run_is_no_score():
    with pytest.raises(GraderFault, match="no command"):
        grade(PYTHON.model_copy(update={"test": None}), FIXED)
    with pytest.raises(GraderFault, match="no-such-runner"):
        grade(PYTHON, FIXED, "no-such-runner")
    assert grade(PYTHON, {"calc.py": "import os; os._exit(127)"}, "pytest").value == 0

    with without_bubblewrap(), pytest.raises(NoIsolation):
        grade(PYTHON, FIXED)


def needing(package):
    return PYTHON.model_copy(update={"hidden": {"test_hidden.py": f"{package}\n{python_test(5)}"}})


@pytest.mark.parametrize(
    ("line", "runner"),
    [
        ("import absent_here", "python -m unittest"),
        ("from absent_here.deep import thing", "pytest"),
        ("import pytest; pytest.importorskip('absent_here')", "pytest test_hidden.py"),
    ],
)
@pytest.mark.parametrize("solution", [{}, FIXED])
def test_a_package_that_the_worker_lacks_leaves_the_run_ungraded(line, runner, solution):
    with pytest.raises(GraderFault, match="need the package 'absent_here'"):
        grade(needing(line).model_copy(update={"solution": solution}), FIXED, runner)


def test_a_node_package_that_the_worker_lacks_leaves_the_run_ungraded():
    case = NODE.model_copy(update={"hidden": {"hidden.test.js": "require('absent-here');"}})
    with pytest.raises(GraderFault, match="need the package 'absent-here'"):
        grade(case, {"calc.js": "module.exports = x => 2 * x;"})


def test_a_run_cannot_dodge_its_zero_with_a_missing_module():
    assert grade(PYTHON, {"calc.py": "import absent_here"}).value == 0
    assert grade(PYTHON, {"calc.py": "raise ImportError(\"No module named 'unittest'\")"}).value == 0
    assert grade(PYTHON, {"calc.py": None}).value == 0
    to_write = needing("import helpers").model_copy(update={"input": "Fix double, and write helpers.py."})
    assert grade(to_write, FIXED).value == 0
    to_drop = {"files": PYTHON.files | {"calc.py": "import absent_here"}, "solution": FIXED}
    assert grade(PYTHON.model_copy(update=to_drop), {}).value == 0
