"""A criterion counts only for the cases that it applies to."""

import csv

import pytest

from machine_api.options import JobOptions
from machine_api.sdk import connect
from machine_core import Case
from machine_core.jobs.suite import SuiteSpec
from tests.support.gated import gated

CASES = [
    {"id": "chat", "input": "Hello."},
    {"id": "sum", "input": "3", "expected": 3},
    {"id": "hard", "input": "4", "expected": 5},
]
EVALUATOR = '{"right": number(), "same": check("same", lambda run: run.output == run.input)}'


def applying(project, **conditions):
    """Each keyword gives a criterion's `applies`, as source."""
    table = ", ".join(f"{name!r}: {source}" for name, source in conditions.items())
    project.edit("machines/m/machine.py", 'It is {name}.")', f'It is {{name}}.", applies={{{table}}}.get(name))')


@pytest.fixture
def mixed(project):
    project.machine(evaluator=EVALUATOR, cases=CASES)
    applying(project, right="lambda case: case.expected is not None")
    return project


def test_a_criterion_is_left_out_of_the_score_and_the_report(mixed):
    report = mixed.json("suite", "m", "--out", table := mixed.root / "runs.csv")
    assert {case["id"]: case["scores"] for case in report["cases"]} == {"chat": [1], "sum": [1], "hard": [0.5]}
    assert (report["criteria"], report["criteria_cases"]) == ({"right": 0.5, "same": 1}, {"right": 2, "same": 3})
    assert "right (on 2 cases)" in mixed("watch", report["job"]).out
    assert [row["scores.right"] for row in csv.DictReader(table.read_text().splitlines())] == ["", "1.0", "0.0"]
    assert mixed.json("suite", "m", "--baseline", table)["diff"]["criteria"]["right"]["cases"] == 2


def test_a_criterion_that_applies_to_no_case_is_named_before_spending_and_in_the_report(mixed):
    result = mixed("suite", "m", "--case", "chat")
    assert "right applies to none of these" in result.err and "right applies to none" in result.out


def test_a_run_without_a_case_is_held_to_what_applies_to_its_input(mixed):
    with connect(workspace=mixed.root) as connection:
        machine = connection.load("m")
        assert list(machine.grade(machine.run("Hello.").wait()).scores) == ["same"]
        assert list(machine.grade(machine.run("3", expected=3).wait()).scores) == ["right", "same"]


@pytest.mark.parametrize(
    "command",
    [
        ["suite", "m"],
        ["matrix", "m", "--model", "weak", "--model", "strong"],
        ["propose", "m", "--model", "strong"],
        ["optimize", "m"],
        ["evolve", "m"],
        ["run", "m", "Hello.", "--eval"],
    ],
    ids=lambda command: command[0],
)
def test_a_case_that_nothing_applies_to_is_refused_before_spending(project, model, command):
    gated(project, model, evaluator='{"works": hidden_tests()}')
    refusal = project.json(*command, code=2)["error"]
    assert "No criterion of m applies" in refusal and "no hidden tests" in refusal
    assert not model.requests


def test_a_job_that_comes_straight_to_the_api_spends_nothing_on_such_a_case(project, model):
    project.machine(evaluator='{"works": hidden_tests()}')
    with project.client() as client:
        cases = client.upload_cases([Case(id="c", input="Hello.")])
        spec = SuiteSpec(machine=client.upload(client.load("m")), cases=cases)
        job = client.wait(client.submit(spec, JobOptions()).job)
        (cause,) = client.service.jobs.result(job.job).parsed().error_causes
    assert (job.errors, model.requests, "No criterion of m applies" in cause) == (1, [], True)


def test_dev_refuses_humanevals_own_file(project, model, data):
    project.ship("dev", model="m")
    assert "No criterion of dev applies" in project("suite", "dev", "--cases", data / "HumanEval.jsonl.gz").err
    assert not model.requests


@pytest.mark.parametrize(
    ("source", "said"),
    [("lambda case: case.metadata['kind']", "raised KeyError: 'kind' on case c0"), ("True", "must be a function")],
)
def test_a_broken_condition_is_refused_before_spending(project, model, source, said):
    project.machine()
    applying(project, same=source)
    assert said in project.json("suite", "m", code=2)["error"] and not model.requests


def test_the_gate_compares_a_criterion_on_its_own_cases(project, model):
    evaluator = '{"same": check("same", lambda run: run.output == run.input), "no": contains("No")}'
    gated(project, model, held_out=30, evaluator=evaluator)
    applying(project, no="lambda case: case.id == 'h0'")
    decision = project.json("propose", "m", "--model", "strong")
    assert (decision["verdict"], decision["difference"]) == ("better", pytest.approx(29 / 30))
    assert (decision["criteria"]["no"]["difference"], decision["criteria"]["no"]["stderr"]) == (-1, None)
