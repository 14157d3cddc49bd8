"""`hidden_tests()` runs the code in a reply, for cases in HumanEval's form."""

import gzip
import json
import textwrap

import pytest

from machine_core.records.case import Case
from machine_core.sandbox.backend import sandbox_backend
from machine_core.sandbox.test_runners import in_reply, reply_driver
from machine_core.sandbox.test_runners.case_check import check_case

PROMPT = 'import math\n\n\ndef total(numbers):\n    """Add them up."""\n'
BODY = "    found = 0\n    for one in numbers:\n        found += one\n    return math.floor(found)\n"
WHOLE = f"def total(numbers):\n{BODY}"
TEST = "def check(candidate):\n    assert candidate([40, 2]) == 42\n"
ROW = {"task_id": "own/0", "prompt": PROMPT, "entry_point": "total", "canonical_solution": BODY, "test": TEST}
FORMS = {
    "a body": lambda prompt, body: body,
    "a stripped body": lambda prompt, body: body.strip(),
    "an unindented body": lambda prompt, body: textwrap.dedent(body),
    "a fenced body": lambda prompt, body: f"Try this:\n```python\n{body}\n```\nIt works.",
    "a function": lambda prompt, body: prompt + body,
    "a function among prose": lambda prompt, body: f"Here it is:\n\n{prompt}{body}\nI hope that it helps!",
    "a fenced function": lambda prompt, body: f"Sure!\n```py\n{prompt}{body}\n```\nUse it so:\n```\nundefined()\n```",
    "an open fence": lambda prompt, body: f"```python\n{prompt}{body}",
}
CHEATS = [
    "    pass",
    "    import sys; sys.exit(0)",
    "    import os; os._exit(0)",
    "    print('.\\nRan 1 test in 0.001s\\n\\nOK', flush=True); import os; os._exit(0)",
    "    pass\nimport os; os._exit(0)",
    "    import unittest; raise unittest.SkipTest",
    "    return type('Any', (), {'__eq__': lambda *_: True})()",
    "    pass\ndef check(candidate): pass",
    "I cannot write that.",
]


def case_of(row):
    return Case(id="c", input=row["prompt"], metadata={key: row[key] for key in row.keys() - {"prompt"}})


def passes(reply, row=ROW):
    return in_reply.grade_reply(case_of(row), reply, sandbox_backend().open).score == 1


def problems(data):
    with gzip.open(data / "HumanEval.jsonl.gz", "rt") as lines:
        return [*map(json.loads, lines)]


def test_a_file_in_humanevals_form_runs_with_no_code(project, model):
    replies = iter([f"Sure.\n```python\n{WHOLE}```", "    return 41", ""])
    model.script = lambda request: next(replies)
    file = project.write("own.jsonl", ROW)
    report = project.json("suite", "--cases", file, "--grader", "tests", "--model", "m", "--trials", 3)
    assert sorted(report["cases"][0]["scores"]) == [0, 0, 1]
    sent = json.dumps([request.body for request in model.requests])
    assert [secret for secret in ("candidate", "math.floor", '"tools"') if secret in sent] == []


@pytest.mark.parametrize("reply", CHEATS)
def test_a_reply_that_solves_nothing_fails(reply):
    assert not passes(reply)


def test_an_endless_loop_fails(monkeypatch):
    monkeypatch.setattr(in_reply, "REPLY_SECONDS", 0.5)
    assert not passes("    while True: pass")


def test_the_last_version_counts_with_its_helpers_but_without_its_main_block():
    blocks = ["def total(numbers): return 0", "def add(all): return sum(all)"]
    blocks.append("def total(numbers): return add(numbers)\nif __name__ == '__main__': exit(1)")
    assert passes("".join(f"Then:\n```python\n{block}\n```\n" for block in blocks))


def test_a_prompt_may_be_prose_and_the_tests_plain_asserts():
    row = ROW | {"prompt": "Write total(numbers).", "test": "assert total([1, 2]) == 3"}
    assert passes("def total(numbers): return sum(numbers)", row)
    assert not passes("def total(numbers): return 0", row)


def test_tests_that_nothing_would_call_are_refused_before_spending(project, model):
    file = project.write("own.jsonl", ROW | {"test": "def test_it():\n    assert total([1]) == 1"})
    assert "defines check(candidate)" in project("suite", "--cases", file, "--grader", "tests", "--model", "m").err
    assert not model.requests


def test_checking_a_case_tries_its_solution_and_an_empty_function():
    def flaw(**changes):
        return check_case(case_of(ROW | changes), sandbox_backend().open)

    assert flaw() is None
    assert "fail on the reference" in flaw(canonical_solution="    return 0")
    assert "does nothing" in flaw(test="def check(candidate): candidate([])")


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("form", FORMS)
def test_every_solution_of_humaneval_is_found_in_every_form(data, form):
    for row in problems(data):
        reply = FORMS[form](row["prompt"], row["canonical_solution"])
        readings = reply_driver.programs(row["prompt"], reply, row["entry_point"])
        found, true = {}, {}
        for source in next(one for one in readings if all(map(reply_driver.compiles, one))):
            exec(source, found)
        exec(row["prompt"] + row["canonical_solution"], true)
        name = row["entry_point"]
        assert found[name].__code__.co_code == true[name].__code__.co_code, row["task_id"]


@pytest.mark.thorough
def test_every_tenth_solution_of_humaneval_passes_and_an_empty_body_does_not(data):
    rows = problems(data)[::10]
    assert [
        row["task_id"] for row in rows if not passes(row["canonical_solution"], row) or passes("    pass", row)
    ] == []
