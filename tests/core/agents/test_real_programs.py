"""The real pi and opencode, against a scripted model. `make test-harnesses` installs them."""

import psutil
import pytest

from tests.support.model_server import refuse, say, verdict
from tests.support.project import CALL_COST, worker_pids
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROGRAMS = ["pi", "opencode"]
HARNESSES = ["openai", *PROGRAMS]

TOOLS = """
    @tool
    def add(x: int, y: int) -> int:
        "Add two numbers."
        return x + y

    @tool
    def bash(command: str, sandbox: Sandbox) -> str:
        "Run a command."
        return sandbox.exec("sh", ["-c", command]).stdout
"""
GRADED = '{"right": check("right", lambda run: run.output == run.expected), "good": judge()}'
CASES = [
    {"id": "slash", "input": "/quit now", "expected": "3 hello"},
    {"id": "bang", "input": "!echo ran\n@setup.json  ", "expected": "3 hello"},
    {"id": "missed", "input": "Ünï {env:HOME} 🙂", "expected": "4"},
]


def worker(request):
    if request.is_judge:
        return verdict(0.5)
    results = request.tool_results
    if not results:
        return say("Adding.", reasoning="Hm.", calls=[("add", {"x": 1, "y": 2})])
    if len(results) == 1:
        return say(calls=[("bash", {"command": "printf hello > note"}), ("bash", {"command": "cat note"})])
    return f"{results[0]} {results[2]}"


def forever(request):
    return say(calls=[("add", {"x": 1, "y": 1})])


def define(project, *, settings="", **more):
    project.machine(code=TOOLS, settings=f"tools=[add, bash], {settings}", **{"cases": 1, **more})


def only_run(project):
    (run,) = project.json("runs")
    return project.json("show", run["id"])["run"]


def programs_under(process):
    return [child for child in process.children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE]


def test_one_suite_has_the_same_requests_scores_and_bill_through_all_three(project, model):
    define(project, evaluator=GRADED, cases=CASES)
    model.script = worker
    seen = {}
    for harness in HARNESSES:
        model.requests.clear()
        report = project.json("suite", "m", "--harness", harness)
        assert report["harness"] == harness
        assert report["criteria"] == pytest.approx({"right": 2 / 3, "good": 0.5})
        assert report["spent_usd"] == pytest.approx(len(model.requests) * CALL_COST / 1e9) == 0.0024
        seen[harness] = sorted((request.body for request in model.requests), key=repr)
        for summary in project.json("runs", "--job", report["job"]):
            run = project.json("show", summary["id"])["run"]
            assert (run["harness"], run["file_changes"]) == (harness, {"note": "hello"})
    assert seen["pi"] == seen["opencode"] == seen["openai"]
    assert {request.input for request in model.agent_requests} == {case["input"] for case in CASES}
    assert not programs_under(psutil.Process())


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_step_limit_stops_it(project, model, harness):
    define(project, settings="max_steps=5")
    model.script = forever
    project.json("suite", "m", "--harness", harness)
    run = only_run(project)
    assert (run["stop_reason"], len(model.requests)) == ("step_limit", 5)
    assert [message["text"] for message in run["trajectory"] if message["role"] == "tool"] == ["2"] * 5


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_budget_stops_it_and_it_goes_on_without_paying_twice(project, model, harness):
    define(project, settings="max_steps=12, max_output_tokens=50")
    model.script = forever
    report = project.json("suite", "m", "--harness", harness, "--budget", "0.002", code=3)
    assert (report["status"], len(model.requests)) == ("paused", 4)
    assert not programs_under(psutil.Process())

    report = project.json("resume", report["job"], "--budget", "1")
    assert [len(request.tool_results) for request in model.requests] == list(range(12))
    assert (report["harness"], report["spent_usd"]) == (harness, 0.0024)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_deadline_stops_it(project, model, program):
    define(project)
    model.script, model.latency = forever, 0.2
    project.json("suite", "m", "--harness", program, MACHINE_RUN_TIMEOUT="0.1")
    assert (only_run(project)["stop_reason"], len(model.requests)) == ("deadline", 1)


@pytest.mark.parametrize("program", PROGRAMS)
def test_broken_calls_are_told_to_the_model_in_order(project, model, program):
    define(project)
    turns = [
        [("read", {"path": "setup.json"}), ("add", '{"x": 1, "y'), ("", {}), ("add", {"x": "1", "y": 2})],
        [("add", {"x": 2, "y": 2}), ("add", {"x": "many"})],
        [("add", "[1]")],
        [],
    ]
    model.script = lambda request: say("Done.", calls=turns[len(model.requests) - 1])
    project.json("suite", "m", "--harness", program)
    unknown, cut, unnamed, mended, sound, invalid, listed = model.requests[-1].tool_results
    assert "no tool named 'read'" in unknown and "not valid JSON" in cut and "no tool named ''" in unnamed
    assert (mended, sound) == ("3", "4") and "must be a JSON object" in listed
    assert invalid.startswith("Validation failed" if program == "pi" else "Error")


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_refused_key_pauses_the_job_and_never_reaches_the_program(project, model, program):
    project.machine(cases=1)
    model.open.clear()
    model.script = lambda request: refuse(401)
    suite = project.spawn("suite", "m", "--harness", program, OPENAI_API_KEY="sk-kept-from-programs")
    until(lambda: model.requests)
    environments = [child.environ() for pid in worker_pids(suite) for child in programs_under(psutil.Process(pid))]
    assert environments and "sk-kept" not in repr(environments)
    model.open.set()
    assert suite.wait() == 3 and len(model.requests) == 1
    assert "The key was refused" in suite.out.read_text() + suite.err.read_text()


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_program_ends_when_we_are_killed(project, model, program):
    project.machine(cases=1)
    model.open.clear()
    suite = project.spawn("suite", "m", "--harness", program)
    until(lambda: model.requests)
    tree = programs_under(psutil.Process(suite.pid))
    suite.kill()
    assert tree
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in tree))


def test_a_program_that_dies_leaves_an_errored_run_that_resumes(project, model):
    define(project)

    def crash_once(request):
        if len(model.requests) == 1:
            for child in programs_under(psutil.Process()):
                child.kill()
        return worker(request)

    model.script = crash_once
    report = project.json("suite", "m", "--harness", "pi", code=3)
    assert (report["errors"], report["graded"]) == (1, 0)
    assert project.json("resume", report["job"])["graded"] == 1
    assert len(model.requests) == 3
