"""`specialize` and `approve`, with a scripted author and everything else real."""

import json
import threading

import pytest

from machine_api.approving import Review
from machine_core.definition.approval import marked
from machine_core.definition.workspace import Workspace
from machine_core.errors import Conflict
from tests.support.author import (
    author,
    batch_of,
    child_reply,
    code_case,
    is_author,
    mends_the_clock,
    text_case,
    unit_test,
    word,
)
from tests.support.model_server import refuse
from tests.support.project import CALL_COST, Project
from tests.support.waiting import until

FOCUS = ("--focus", "datetime and timezone bugs", "--author-model", "m")
FEW = ("--train-cases", 2, "--holdout-cases", 1)
WRAPS = 'check("wraps", lambda run: any("% 24" in line for line in added_lines(run)))'


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ship(project, name):
    project.ship(name)
    project.write(f"machines/{name}/model.json", {"model": "m"})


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


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_code_child_on_a_team(project, model, start_team):
    ship(project, "dev")
    start_team().start_workers(1)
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

    result = project.json("specialize", "dev", *FOCUS, "--train-cases", 5, "--holdout-cases", 3)

    second = model.requests[1].input.rpartition("# Errors to mend")[2]
    assert all(error in second for error in ("KeyError", "only the starting files", "mypy: machine.py:6"))
    assert "# To reconsider" in model.requests[2].input and len(result["doubts"]) == 1  # every sample is idle
    tally = result["cases"]
    assert tally["dropped"] == dict.fromkeys([*bad, "It is a near-duplicate of another case"], 1)
    assert (tally["drafted"], tally["train"], tally["holdout"], sum(tally["failed_batches"].values())) == (21, 5, 3, 1)
    assert (result["added"], result["inherited"]) == (["expert"], ["works", "ran_tests", "left_alone"])

    assert project("approve", "dev/time-zones", "--yes").code == 0
    report = project.json("suite", "dev/time-zones")
    assert (report["graded"], report["pass_rate"]) == (5, 1)
    seen = json.dumps([request.body for request in model.requests if not is_author(request)])
    assert "the reference" not in seen and "test_hidden" not in seen


@pytest.mark.parametrize("on_a_team", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_text_child_from_its_first_draft_to_its_suite(project, model, request, on_a_team):
    ship(project, "wordmath")
    if on_a_team:
        request.getfixturevalue("start_team")().start_workers(1)
    good = child_reply(
        "wordmath/dates", grader='check("c", lambda run: "12" in run.output)', model='model_from(__file__, "small")'
    )
    bad = [{"input": "How long is a piece of string?"}, text_case(90) | {"expected": "many"}, code_case(1, expected=1)]
    twin = text_case(12) | {"input": text_case(12)["input"].replace("12 + 1", "40 + 2")}
    special = {1: bad, 2: refuse(400, "Too long."), 3: "I would rather not.", 5: [twin]}
    model.script = author(
        ["<slug>Dates!</slug>", good], lambda n: special.get(n) or [text_case(3 * n + k) for k in range(3)]
    )
    project.json("suite", "wordmath", "--limit", 4)
    model.requests.clear()

    result = project.json("specialize", "wordmath", *FOCUS, "--model", "small")

    assert {request.body["model"] for request in model.requests} == {"m"}
    assert (result["child"], result["tries"], result["doubts"]) == ("wordmath/dates", 2, [])
    assert result["cases"]["dropped"] == {
        "It has no expected answer": 1,
        "Its expected answer is not a number, as the parent's are": 1,
        "It is a code case, and the parent's are not": 1,
        "It is a near-duplicate of another case": 1,
        "It was good, but not needed": 2,
    }
    assert sum(result["cases"]["failed_batches"].values()) == 2
    assert result["spent"] == CALL_COST * (len(model.requests) - 1)
    held_out = Workspace(project.root).cases("wordmath/dates", held_out=True)
    assert len({case.metadata["topic"] for case in held_out}) == len(held_out) == 8
    stored = project.json("runs", "--job", result["job"], "--limit", 100)
    assert [run["machine"] for run in stored] == ["specialize-author"] * len(model.requests)
    assert "Write a child" in project("show", stored[-1]["id"]).out

    assert "machine approve wordmath/dates" in project("suite", "wordmath/dates").err
    shown = project("approve", "wordmath/dates", "--yes")
    assert '"12" in run.output' in shown.err and "Take care." in shown.err
    assert project.json("suite", "wordmath/dates", "--price-as", "m")["graded"] == 20
    assert "small" in {request.body["model"] for request in model.requests}

    summary = project("watch", result["job"])
    assert "Already written" in summary.out and "kept 28 of 34 drafted" in summary.out and "8 cases" in summary.out
    assert project.json("approve", "wordmath/dates")["files"] == []


def test_a_harmful_child_harms_nothing(project, model, tmp_path):
    project.machine("m")
    project.write("machines/m/old/machine.py", "# a person's work")
    before, target = files_in(project.root / "machines"), tmp_path / "written"
    writes = f"open('beside', 'w').write('x')\nopen({str(target)!r}, 'w').write('x')"
    model.script = author(["Sorry.", *(child_reply("m/old", code=code) for code in (writes, "while True:\n    pass"))])

    result = project.json("specialize", "m", *FOCUS, "--slug", "old", "--overwrite", code=3)

    assert "open may not be used" in model.requests[2].input and "FileNotFoundError" in model.requests[2].input
    assert result["status"] == "failed" and "machine.py:6: TimeoutError: it kept running" in result["reason"]
    assert len(model.requests) == 3 and not target.exists()
    assert files_in(project.root / "machines") == before


def test_a_job_that_is_killed_or_runs_out_of_money_goes_on_without_repeating_a_call(project, model):
    project.machine("m")
    release = threading.Event()

    def batch(number):
        if number == 2:
            release.wait()
        return [text_case(3 * number + n) for n in range(3)]

    model.script = author([child_reply("m/new")], batch)
    paused = project.json("specialize", "m", *FOCUS, "--train-cases", 4, "--holdout-cases", 2, "--budget", 0.01, code=3)
    assert paused["status"] == "paused" and not model.requests

    process = project.spawn("resume", paused["job"], "--budget", 1)
    until(lambda: len(model.requests) == 3 and len(project.json("runs")) == 2)
    process.kill()
    process.wait()
    release.set()
    assert not (project.root / "machines/m/new").exists()

    assert project.json("resume", paused["job"])["cases"]["drafted"] == 6
    assert sorted(batch_of(request) or 0 for request in model.requests) == [0, 1, 2, 2]
    assert len(files_in(project.root / "machines/m/new")) == 5


def test_too_few_good_cases_is_a_failure_with_the_commonest_reasons(project, model):
    project.machine("m")
    model.script = author([child_reply("m/new")], lambda number: [text_case(1), code_case(number)])

    result = project.json("specialize", "m", *FOCUS, *FEW, code=3)

    assert "1 good case in 3 batches" in result["reason"]
    assert "- 3 × It is a code case, and the parent's are not\n- 2 × It is a near-duplicate" in result["reason"]
    assert not (project.root / "machines/m/new").exists()


def test_reusing_cases_rewrites_only_the_child_and_spares_edits_made_meanwhile(project, model):
    project.machine("m")
    kept = {"cases.json": ["a"], "holdout.json": ["b"], "notes.txt": "Mine."}
    for name, content in (kept | {"machine.py": "# approved long ago", "model.json": {"model": "old"}}).items():
        project.write(f"machines/m/old/{name}", content)
    folder = project.root / "machines/m/old"
    before = files_in(folder)
    alike = child_reply("m/old", grader='check("c", lambda run: bool(run.output))')

    def replies():
        (folder / "machine.py").write_text("# edited meanwhile")
        yield from (alike, "Pardon?", "Pardon?")

    model.script = author(replies())
    refused = project("specialize", "m", *FOCUS, "--slug", "old", "--reuse-cases")

    assert refused.code == 2 and "your edits to machines/m/old/machine.py" in refused.err
    assert files_in(folder) == before | {"machine.py": b"# edited meanwhile"}
    assert ["# To reconsider" in request.input for request in model.requests] == [False, True, False]

    (folder / "machine.py").unlink()
    result = project.json("watch", project.json("jobs")[0]["job"])
    after = files_in(folder)
    assert result["cases"] is None and "gave 0 to each of 3 sample runs" in result["doubts"][0]
    assert all(after[name] == before[name] for name in kept) and "model.json" not in after
    assert "machine approve m/old" in project("suite", "m/old").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--focus", " "], "focus is empty"),
        (["--slug", "../up"], "cannot be a slug"),
        (["--slug", "checks", "--overwrite"], "It is no machine"),
        (["--slug", "old"], "Give --overwrite"),
        (["--reuse-cases"], "needs --slug"),
        (["--slug", "new", "--reuse-cases"], "cases.json to reuse"),
        (["--slug", "old", "--reuse-cases"], "needs hidden tests that its cases lack"),
        (["--author-model", "unknown"], "no known price"),
    ],
)
def test_a_hopeless_request_is_refused_before_any_call(project, model, arguments, message):
    ship(project, "dev")
    for name in ("machine.py", "cases.json", "holdout.json"):
        project.write(f"machines/dev/old/{name}", ["a"])
    result = project("specialize", "dev", *FOCUS, *arguments)
    assert result.code == 2 and message in result.err and not model.requests


def test_nothing_imports_a_child_or_its_descendants_before_approval(project, tmp_path):
    project.machine("m")
    for name in ("m/kid", "m/kid/grandkid"):
        project("new", name)
    source, trace = project.root / "machines/m/kid/machine.py", tmp_path / "imported"
    source.write_text(marked(f"{source.read_text()}\nopen({str(trace)!r}, 'w').close()  # \x1b[2J\n"))

    for command in (["list"], ["tree"], ["doctor"], ["suite", "m/kid/grandkid"], ["run", "m/kid", "hello"]):
        result = project(*command)
        assert "machine approve m/kid" in " ".join((result.out + result.err).split()), command
    unasked = project("approve", "m/kid")
    assert unasked.code == 2 and "--yes" in unasked.err and "\x1b" not in unasked.err

    review = Review.of(Workspace(project.root), "m/kid")
    source.write_text(f"{source.read_text()}# slipped in\n")
    with pytest.raises(Conflict, match="changed after it was shown"):
        review.approve()
    assert not trace.exists()

    assert project.json("approve", "m/kid", "--yes")["files"] == ["m/kid/machine.py"]
    source.write_text(f"{source.read_text()}# a person's edit\n")
    assert project("suite", "m/kid/grandkid", "--harness", "echo").code == 0 and trace.exists()


@pytest.mark.slow
def test_a_child_is_validated_by_an_install_from_the_wheel(project, model, wheel):
    project.machine("m")
    mistyped = child_reply("m/new", grader='check("c", lambda run: bool(run.output) and run.nonsense)')
    model.script = author([mistyped, child_reply("m/new")])
    assert project.spawn("specialize", "m", *FOCUS, *FEW, PYTHONPATH=str(wheel)).wait() == 0
    assert '"Run" has no attribute "nonsense"' in model.requests[1].input


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_local_model_is_too_weak_an_author_and_the_failure_says_why(tmp_path):
    project = Project(tmp_path)
    project.ship("wordmath")
    before = files_in(project.root / "machines")
    result = project("specialize", "wordmath", "--focus", "percentages", "--harness", "local", *FEW)
    print(result.out)
    assert result.code == 3 and "wrote no valid child" in result.out and "--author-model" in result.out
    assert "Traceback" not in result.err and files_in(project.root / "machines") == before
