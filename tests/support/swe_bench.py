"""SWE-bench rows around one small project, in the shapes of four test runners, and the verdict without us."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.support.environments import commit, git, write

START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
BROKEN, FIXED, WRONG = '{"old": 1, "new": 0}\n', '{"old": 1, "new": 1}\n', '{"old": 0, "new": 1}\n'

_READS = "import json\nlib = json.load(open('lib.json'))\n"
_SYMPYS_RUNNER = """\
import sys
from sympy.testing.runtests import PyTestReporter, SymPyTests
tests = SymPyTests(PyTestReporter(verbose=True, colors=False))
tests._testfiles = sys.argv[1:]
sys.exit(not tests.test(sort=True))
"""


class Shape(NamedTuple):
    log_parser: str
    command: str
    file: str
    old_test: str
    new_test: str
    old_name: str
    new_name: str


SHAPES = {
    "pytest": Shape(
        "parse_log_pytest",
        "python -m pytest -rA",
        "tests/test_lib.py",
        f"{_READS}import pytest\n@pytest.mark.parametrize('x', ['a b'])\ndef test_old(x): assert lib['old']\n",
        "def test_new(): assert lib['new']\ndef test_unlisted(): assert 0\n",
        "tests/test_lib.py::test_old[a",
        "tests/test_lib.py::test_new",
    ),
    "sympy": Shape(
        "parse_log_sympy",
        "python bin/test",
        "tests/test_lib.py",
        f"{_READS}def test_old(): assert lib['old']\n",
        "def test_new(): assert lib['new']\ndef test_last(): pass\n",  # The parser misses a file's last test.
        "test_old",
        "test_new",
    ),
    # Django's runner is unittest's, which names a test by its docstring.
    "django": Shape(
        "parse_log_django",
        "python -m unittest -v",
        "tests/test_lib.py",
        f"{_READS}import unittest\nclass Lib(unittest.TestCase):\n  def test_old(self): assert lib['old']\n",
        "  def test_new(self):\n    'It has the new thing.'\n    assert lib['new']\n",
        "test_old (tests.test_lib.Lib.test_old)",
        "It has the new thing.",
    ),
    "node": Shape(
        "parse_log_tap",
        "node --test --test-reporter=tap",
        "tests/lib.test.js",
        "const test = require('node:test'), ok = require('assert'), lib = require('../lib.json');\n"
        "test('old', () => ok(lib.old));\n",
        "test('new', () => ok(lib.new));\n",
        "- old",
        "- new",
    ),
}


def instance(repo, shape, before_tests="true"):
    """Make the repository, and give its row. The script is laid out as the published ones are."""
    files = {"lib.json": BROKEN, "bin/test": _SYMPYS_RUNNER, shape.file: shape.old_test, "tests/__init__.py": ""}
    base = commit(repo, "Begin", files)
    test_patch = diff(repo, {shape.file: shape.old_test + shape.new_test})
    reset = f"git checkout {base} {shape.file}"
    script = ["#!/bin/bash", "set -uxo pipefail", "cd /testbed", reset, f"git apply -v - <<'END'\n{test_patch}\nEND"]
    script += [f": '{START}'", before_tests, f"{shape.command} {shape.file}", f": '{END}'", reset]
    return {
        "instance_id": "o__lib-1",
        "repo": "o/lib",
        "version": "1.0",
        "base_commit": base,
        "problem_statement": "Add the new thing.",
        "patch": diff(repo, {"lib.json": FIXED}),
        "test_patch": test_patch,
        "FAIL_TO_PASS": json.dumps([shape.new_name]),
        "PASS_TO_PASS": json.dumps([shape.old_name]),
        "eval_script": "\n".join(script) + "\n",
        "log_parser": shape.log_parser,
        "eval_type": "pass_and_fail",
        "environment": {"repo": str(repo)},
    }


def diff(repo, files):
    git(write(repo, files), "add", "-A")
    patch = git(repo, "diff", "--cached")
    git(repo, "reset", "-q", "--hard")
    return patch


def is_resolved_without_us(row, patch, folder):
    """Run the package's script in a plain copy of the repository, and ask the package."""
    with mock.patch.dict(os.environ, PYTHON_DOTENV_DISABLED="1"):
        from swebench.harness.grading import get_eval_report
        from swebench.harness.utils import make_test_spec

    copy, log = shutil.copytree(row["environment"]["repo"], folder), folder.with_suffix(".log")
    subprocess.run(["git", "apply", "--allow-empty"], input=patch, text=True, cwd=copy, check=True)
    spec, path = make_test_spec(row | {"image": ""}), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = spec.eval_script.replace("cd /testbed", f"cd {copy}")
    ran = subprocess.run(["bash", "-c", f"exec 2>&1\n{script}"], env={"PATH": path}, stdout=subprocess.PIPE)
    log.write_text(ran.stdout.decode(errors="replace"))
    prediction = {"instance_id": spec.instance_id, "model_patch": patch}
    return get_eval_report(spec, prediction, str(log), False)[spec.instance_id]["resolved"]
