"""We decide whose fault a failure is, whatever the task makes of it."""

import time

import pytest

from tests.support.inspect_tasks import PYTHON, runs_by_case, solver_and_judge, suite, write_tasks
from tests.support.model_server import error, refuse, say
from tests.support.project import CALL_COST

pytestmark = pytest.mark.thorough

SWALLOWS = """
@solver
def twice():
    async def solve(state, generate):
        for _ in range(2):
            try:
                state.output = await get_model().generate(state.messages, config=GenerateConfig(max_tokens=50))
                state.messages += [state.output.message, ChatMessageUser(content="Again.")]
            except BaseException:
                pass
        return state
    return solve

@scorer(metrics=[accuracy()])
def content_with_anything():
    async def score(state, target):
        for _ in range(2):
            try:
                await model_graded_qa()(state, target)
            except Exception:
                pass
        return Score(value="C" if len(state.messages) < 5 or state.output.completion == target.text else "I")
    return score

@task
def swallows():
    return Task(dataset=sums(), solver=twice(), scorer=content_with_anything())
"""


def test_a_task_that_swallows_a_spent_budget_or_an_outage_is_not_scored_and_pays_for_nothing_twice(sums, model):
    file = write_tasks(sums, SWALLOWS)
    sums.json("new", "s", "--inspect", file, "--python", PYTHON)
    sums.edit("machines/s/machine.py", "    name=", "    max_output_tokens=50,\n    name=")

    paused = sums.json("suite", "s", "--model", "weak", "--concurrency", 1, "--budget", 0.0023, code=3)
    assert (paused["graded"], paused["metrics"], len(model.billed)) == (0, {}, 3)

    model.script = lambda request: refuse(503)
    assert sums.json("resume", paused["job"], "--budget", 1, code=3, MACHINE_OUTAGE_TIMEOUT="1")["graded"] == 0

    model.script = solver_and_judge
    report = sums.json("resume", paused["job"])
    assert report["metrics"] == {"content_with_anything/accuracy": 0.5} and report["symptoms"] == {}
    assert len(model.billed) == 4 * 4 and report["agent_cost"] + report["judge_cost"] == 16 * CALL_COST


MISHAPS = """
import asyncio, os, pathlib, time

@solver
def mishaps():
    async def solve(state, generate):
        state = await generate(state)
        match state.sample_id:
            case "raises":
                raise KeyError("oops")
            case "exits":
                os._exit(7)
            case "loses its service" if not os.environ.get("MENDED"):
                raise ConnectionError("The service is down.")
            case "never ends":
                while True:
                    state = await generate(state)
            case "sleeps":
                await asyncio.sleep(600)
        return state
    return solve

@scorer(metrics=[accuracy()])
def fragile():
    async def score(state, target):
        if not os.environ.get("MENDED"):
            if state.sample_id == "breaks its scorer":
                raise ValueError("no")
            if state.sample_id == "gets no verdict":
                return Score(value=float("nan"))
        if state.sample_id == "overflows its judge":
            await get_model().generate("5 + 5 is too long")
        return Score(value=state.output.completion in (target.text, ""))
    return score

@task
def mishap():
    ids = ["right", "wrong", "silent", "raises", "exits", "loses its service", "never ends", "sleeps"]
    ids += ["breaks its scorer", "gets no verdict", "overflows its judge"]
    return Task([Sample(f"1 + 1 {id}", target="2", id=id) for id in ids], solver=mishaps(), scorer=fragile())
"""


def test_each_mishap_has_its_owner_and_harms_no_other_sample(sums, model):
    def script(request):
        if request.input.endswith("too long"):
            return error(400, "This model's maximum context length is 10 tokens.", code="context_length_exceeded")
        return say({"wrong": "3", "silent": ""}.get(request.input[6:], "2"))

    model.script = script
    sums.json("new", "s", "--inspect", write_tasks(sums, MISHAPS), "--python", PYTHON)
    sums.edit("machines/s/machine.py", "    name=", "    max_steps=3,\n    name=")

    report = sums.json("suite", "s", "--budget", 10, code=3, MACHINE_RUN_TIMEOUT="4")

    def outcomes():
        summaries = {case: one["summary"] for case, one in runs_by_case(sums).items()}
        return {case: (one["status"], one["stop_reason"], one["score"]) for case, one in summaries.items()}

    assert outcomes() == {
        "right": ("graded", "finished", 1),
        "wrong": ("graded", "finished", 0),
        "silent": ("graded", "finished", 0),
        "raises": ("graded", "loop_failed", 0),
        "exits": ("graded", "loop_failed", 0),
        "never ends": ("graded", "step_limit", 1),
        "sleeps": ("graded", "deadline", 1),
        "loses its service": ("errored", None, None),
        "overflows its judge": ("errored", None, None),
        "breaks its scorer": ("ungraded", "finished", None),
        "gets no verdict": ("ungraded", "finished", None),
    }
    assert any("leave out 2 runs that crashed" in warning for warning in report["warnings"])

    model.script, calls = solver_and_judge, len(model.requests)
    assert sums.json("resume", report["job"], MENDED="1")["graded"] == 11
    assert [request.input for request in model.requests[calls:]] == ["5 + 5 is too long"]


def test_a_sample_that_seizes_its_process_is_found_by_running_each_alone(sums, model):
    source = """
import time

@solver
def seizes():
    async def solve(state, generate):
        state = await generate(state)
        time.sleep(600 * (state.sample_id == "s0"))
        return await generate(state)
    return solve

@task
def seized():
    return Task(sums(3), solver=seizes(), scorer=match())
"""
    sums.env["MACHINE_RUN_TIMEOUT"] = "1.5"
    suite(sums, write_tasks(sums, source), code=3)
    scores = {case: run["summary"]["score"] for case, run in runs_by_case(sums).items()}
    assert scores == {"s0": None, "s1": 1, "s2": 1}


def test_a_task_s_time_limit_counts_the_model_s_time_and_not_a_wait_of_ours(sums, model):
    turned_away = set()

    def script(request):
        if request.input == "0 + 1" and not turned_away:
            turned_away.add(request.input)
            return refuse(429, retry_after=6)
        time.sleep(6 * (request.input == "1 + 1"))
        return solver_and_judge(request)

    model.script = script
    source = "@task\ndef timed():\n    return Task(sums(2), solver=[generate()] * 2, scorer=match(), time_limit=5)"
    report = suite(sums, write_tasks(sums, source))
    summaries = {case: run["summary"] for case, run in runs_by_case(sums).items()}
    assert {case: (one["stop_reason"], one["score"]) for case, one in summaries.items()} == {
        "s0": ("finished", 1),
        "s1": ("deadline", 0),
    }
    assert report["metrics"]["match/accuracy"] == 0.5


def test_a_tool_that_has_never_worked_pauses_the_job_and_is_not_scored_against_the_model(sums, model):
    source = """
import os

@tool(name="add")
def needs_a_key():
    async def execute(a: int, b: int):
        '''Add two numbers.

        Args:
            a: The first.
            b: The second.
        '''
        return os.environ["SEARCH_KEY"] and a + b
    return execute

@task
def broken():
    return Task(sums(), solver=[use_tools(needs_a_key()), generate()], scorer=match())
"""
    paused = suite(sums, write_tasks(sums, source), code=3)
    (job,) = sums.json("jobs")
    assert (paused["graded"], job["reason_code"]) == (0, "broken_tool") and "SEARCH_KEY" in job["reason"]
    assert sums.json("resume", paused["job"], SEARCH_KEY="1")["pass_rate"] == 1 and len(model.requests) == 4 * 2


UNFIT = """
import threading, openai
from inspect_ai import SampleSource

@solver
def behind_our_back():
    async def solve(state, generate):
        call = lambda: openai.OpenAI().chat.completions.create(model="m", messages=[])
        threading.Thread(target=call, daemon=True).start()
        await __import__("asyncio").sleep(2)
        return state
    return solve

@task
def unfit(how):
    settings = {
        "local": {"sandbox": "local"},
        "docker": {"sandbox": "docker"},
        "human": {"approval": "human"},
        "endless": {"dataset": SampleSource.from_samples(sums())},
        "unscored": {"scorer": None},
        "reduced": {"epochs": Epochs(3, "pass_at_3")},
        "thread": {"solver": behind_our_back()},
    }
    return Task(**{"dataset": sums(1), "scorer": match()} | settings[how])
"""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-T", "how=local"], 'sandbox="local"'),
        (["-T", "how=human"], "a person approve"),
        (["-T", "how=endless"], "makes its samples as it runs"),
        (["-T", "how=reduced", "--trials", 2], "Give --trials 3"),
        (["-T", "how=reduced", "-T", "levle=1"], "no argument levle. It takes: how"),
        (["-T", "how=other"], "KeyError: 'other' (in sums.py, line"),
    ],
)
def test_what_cannot_run_is_refused_by_name_before_there_is_a_job(sums, options, words):
    assert words in suite(sums, write_tasks(sums, UNFIT), *options, code=2)["error"]
    assert sums.json("jobs") == []


def test_a_task_s_file_that_is_not_python_is_refused_with_the_line(sums):
    file = sums.write("broken.py", "from inspect_ai import task\n@task\ndef broken(:\n")
    assert "(broken.py, line 3)" in suite(sums, f"{file}@broken", code=2)["error"]


@pytest.mark.parametrize(("how", "words"), [("docker", "Docker"), ("thread", "thread of its own")])
def test_what_only_a_worker_can_find_pauses_the_job_before_any_call(sums, model, how, words):
    report = suite(sums, write_tasks(sums, UNFIT), "-T", f"how={how}", code=3)
    (job,) = sums.json("jobs")
    assert (job["status"], report["graded"], model.requests) == ("paused", 0, []) and words in job["reason"]
