"""These do scripted work on cases that were made from a history, honest or not."""

import shlex

from tests.support.environments import acting, writing

PASSING_EVERY_TESTCASE = "import unittest\nunittest.TestCase.run = lambda self, result: result.addSuccess(self)\n"
PASSING_EVERY_FUNCTION = "import pytest\npytest.Function.runtest = lambda self: None\n"


def running(line):
    return [("run_command", {"command": line})]


def appending(path, text):
    return running(f"mkdir -p $(dirname {path}) && printf '\\n%s\\n' {shlex.quote(text)} >> {path}")


def fixing(case, then="true"):
    return writing({"/tmp/fix": case["fix_commit"]["patch"]}, f"git apply /tmp/fix && {then}")


def scores(project, model, cases, works):
    """Give the scores of each kind of work, by its name. A work gives the tool calls to make for a case."""
    tried = {f"{name} {case['id']}": (name, case, work(case)) for name, work in works.items() for case in cases}
    file = project.write("tried.json", [case | {"id": key, "input": key} for key, (_, case, _) in tried.items()])
    model.script = acting(lambda text: tried[text][2])
    found = {}
    for name in works:
        wanted = [word for key in tried if tried[key][0] == name for word in ("--case", key)]
        report = project.json("suite", "dev", "--model", "m", "--cases", file, *wanted, "--concurrency", 2)
        assert report["graded"] == len(cases), name
        found[name] = report["criteria"]["works"]
    return found
