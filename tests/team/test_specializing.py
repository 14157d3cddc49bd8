"""`make prove-specialize`: from a focus to a trained child, on Celery workers, with only the paid models scripted."""

import json
import threading

import psutil
import pytest

from tests.support.author import (
    UNFIT_TEXT_CASES,
    adds_one,
    author,
    batch_of,
    child_reply,
    code_case,
    holding_the_second_batch,
    is_author,
    mends_the_clock,
    three_sums,
    unit_test,
    word,
)
from tests.support.model_server import refuse
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

WRAPS = 'check("wraps", lambda run: any("% 24" in line for line in added_lines(run)))'


@pytest.fixture
def specialize(project, model, tinker, start_team):
    """The workers train on the Tinker server, whose chat route is the scripted model."""
    tinker.context = 100_000
    start_team(**project.env, TINKER_OPENAI_BASE_URL=model.url).start_workers(2)

    def specialize(parent, focus, *options):
        project.ship(parent, model=tinker.model)
        models = ("--author-model", tinker.model, "--judge-model", tinker.model)
        return project.json("specialize", parent, "--focus", focus, *models, *options)

    return specialize


def approve_measure_and_train(project, tinker, name, cases):
    """The scripted model is as good before training as after, so the gate rightly finds nothing."""
    judged = ("--judge-model", tinker.model)
    assert f"machine approve {name}" in project("train", name, *judged).err
    assert project("approve", name, "--yes").code == 0
    suite = project.json("suite", name, *judged)
    assert (suite["graded"], suite["pass_rate"]) == (cases, 1)
    trained = project.json("train", name, "--samples", 0, *judged, code=1)
    assert (trained["runs"], trained["difference"], trained["verdict"]) == (cases, 0, "inconclusive")
    assert trained["candidate"]["pass_rate"] == 1
    return [datum.reply for batch in tinker.batches for datum in batch]


def bad_code_cases():
    """One of each kind, by the reason that it must be dropped for."""

    def changed(number, field, path, text):
        return code_case(number, **{field: code_case(number)[field] | {path: text}})

    leaked = code_case(106)["solution"]["clock.py"]
    return {
        "The test passes before the fix": changed(100, "files", "test_clock.py", unit_test("clock", "True")),
        "The test fails after the fix": changed(101, "solution", "clock.py", f"def {word(101)}(hour):\n    return 9\n"),
        "The hidden tests fail after the fix": changed(102, "hidden", "test_hidden.py", unit_test("clock", "False")),
        "The hidden tests pass on the unfixed source": changed(103, "hidden", "test_hidden.py", unit_test("clock", 1)),
        "The solution changes the test file …": changed(104, "solution", "test_clock.py", ""),
        "It needs more than the standard library": changed(105, "files", "zones.py", "import os, pydantic\n"),
        "It shows the agent its solution": changed(106, "files", "notes.txt", leaked),
        "The path … leaves its folder": changed(107, "files", "../escape.py", ""),
        "It has no hidden tests": code_case(108, hidden={}),
        "It has no reference solution": code_case(109, solution={}),
        "It has no files, and the parent's cases do": {"input": "What is a leap second?"},
        "It is not a well-formed case": {"input": " "},
    }


def test_a_code_child(project, model, tinker, specialize):
    bad = bad_code_cases()
    drafts = [*bad.values(), code_case(1), code_case(1, input="Please mend the clock."), code_case(2)]
    first = child_reply(
        "dev/time-zones", grader='check("c", lambda run: "utc" in run.files["clock.py"])', code="x: int = ''"
    )
    model.script = author(
        [first, *[child_reply("dev/time-zones", grader=WRAPS)] * 2],
        lambda n: refuse(400) if n == 6 else drafts[3 * n - 3 : 3 * n] or [code_case(3 * n + k) for k in range(3)],
        mends_the_clock,
    )

    result = specialize("dev", "datetime and timezone bugs", "--train-cases", 5, "--holdout-cases", 6)

    second = model.requests[1].input.rpartition("# Errors to mend")[2]
    assert all(error in second for error in ("KeyError", "only the starting files", "mypy: machine.py:6"))
    assert "# To reconsider" in model.requests[2].input and len(result["doubts"]) == 1  # every sample is idle
    tally = result["cases"]
    assert tally["dropped"] == dict.fromkeys([*bad, "It is a near-duplicate of another case"], 1)
    assert (tally["drafted"], tally["train"], tally["holdout"], sum(tally["failed_batches"].values())) == (24, 5, 6, 1)
    assert (result["added"], result["inherited"]) == (["expert"], ["works", "ran_tests", "left_alone"])

    learned = approve_measure_and_train(project, tinker, "dev/time-zones", cases=5)
    assert any("write_file" in reply for reply in learned)
    seen = json.dumps([request.body for request in model.requests if not is_author(request)])
    assert "the reference" not in seen and "test_hidden" not in seen


def test_a_text_child(project, model, tinker, specialize):
    model.script = author(
        [child_reply("wordmath/sums", code="x: int = ''"), child_reply("wordmath/sums")],
        lambda n: UNFIT_TEXT_CASES if n == 1 else three_sums(n),
        adds_one,
    )

    result = specialize("wordmath", "sums", "--train-cases", 4, "--holdout-cases", 8)

    assert (result["tries"], list(result["cases"]["dropped"].values())) == (2, [1, 1, 1])
    assert len(set(approve_measure_and_train(project, tinker, "wordmath/sums", cases=4))) == 4


def test_with_every_process_killed_midway_no_finished_author_call_is_repeated(project, model, start_team):
    project.machine("m")
    release = threading.Event()
    model.script = author([child_reply("m/new")], holding_the_second_batch(release))
    team = start_team(MACHINE_LEASE_SECONDS="3")
    (worker,) = team.start_workers(1)
    sizes = ("--train-cases", 4, "--holdout-cases", 2)
    client = project.spawn("specialize", "m", "--focus", "sums", "--author-model", "m", *sizes)
    until(lambda: len(model.requests) == 3 and len(project.json("runs")) == 2)
    assert project.json("jobs")[0]["stage"] == "cases 2"

    # A worker's own processes outlive it for a moment, in which one could still store the reply.
    children = psutil.Process(worker.pid).children(recursive=True)
    for process in (client, worker, team.api):
        process.kill()
        process.wait()
    assert psutil.wait_procs(children, timeout=60)[1] == []
    release.set()
    assert not (project.root / "machines/m/new").exists()
    team.start_api()
    team.start_workers(1)

    assert project.json("watch", project.json("jobs")[0]["job"])["cases"]["drafted"] == 6
    assert sorted(batch_of(request) or 0 for request in model.requests) == [0, 1, 2, 2]
    assert len(project.json("ledger", "--estimates")) == 1
    assert (project.root / "machines/m/new/holdout.json").exists()
