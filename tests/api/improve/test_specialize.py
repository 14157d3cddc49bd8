"""`specialize` and `approve`, with a scripted author and everything else real."""

import threading
from contextlib import closing

import pytest

from machine_api.workspace.approval import Review
from machine_core.definition.loading import marked
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import Conflict
from tests.support.author import (
    UNFIT_TEXT_CASES,
    author,
    batch_of,
    child_reply,
    code_case,
    holding_the_second_batch,
    text_case,
    three_sums,
)
from tests.support.model_server import refuse
from tests.support.project import CALL_COST, Project
from tests.support.screen import Screen
from tests.support.waiting import until

FOCUS = ("--focus", "datetime and timezone bugs", "--author-model", "m")
FEW = ("--train-cases", 2, "--holdout-cases", 1)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["embedded", pytest.param("on a team", marks=pytest.mark.slow)])
def either_way(request):
    if request.param == "on a team":
        request.getfixturevalue("start_team")().start_workers(1)


def test_a_text_child_from_its_first_draft_to_its_suite(project, model, either_way):
    project.ship("wordmath", model="m")
    good = child_reply(
        "wordmath/dates", grader='check("c", lambda run: "12" in run.output)', model='model_from(__file__, "small")'
    )
    twin = text_case(12) | {"input": text_case(12)["input"].replace("12 + 1", "40 + 2")}
    special = {1: UNFIT_TEXT_CASES, 2: refuse(400, "Too long."), 3: "I would rather not.", 5: [twin]}
    model.script = author(["<slug>Dates!</slug>", good], lambda n: special.get(n) or three_sums(n))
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


def test_a_harmful_child_harms_nothing(project, model, tmp_path, either_way):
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
    model.script = author([child_reply("m/new")], holding_the_second_batch(release))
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
    assert (result["reason_code"], "machine resume" in project("watch", result["job"]).out) == (
        "failed_for_good",
        False,
    )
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
    project.ship("dev", model="m")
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


@pytest.mark.parametrize(("keys", "code"), [("y\r", 0), ("\r", 1), ("yes please\r", 1), ("\x04", 1)])
def test_at_a_terminal_only_a_plain_yes_approves(project, keys, code):
    project.machine("m")
    project("new", "m/kid")
    source = project.root / "machines/m/kid/machine.py"
    source.write_text(marked(source.read_text()))

    with closing(Screen(project, project.root, "approve", "m/kid")) as screen:
        screen.expect("define_child")
        screen.expect("[y/N]")
        screen.press(keys)
        assert screen.process.wait() == code
    assert ("machine approve m/kid" in project("suite", "m/kid", "--harness", "echo").err) == bool(code)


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
