"""`--grader tests` and `--agent` measure a resolve rate with no machine."""

import json

import pytest

from machine_api.sdk import connect
from tests.support.environments import acting, harbor_task, tiny_root, writing
from tests.support.model_server import refuse

TESTS = ("--grader", "tests", "--model", "m", "--cases")
CHECK = {"command": "sh", "args": ["-c", 'test "$(cat out)" = hello']}
RIGHT, WRONG, IDLE = "sh -c 'echo hello > out; echo Done.'", "sh -c 'echo bye > out; echo Done.'", "echo Done."


@pytest.fixture
def cases(project):
    return project.write("tasks.json", [{"id": "t", "input": "Greet.", "files": {"out": ""}, "hidden_test": CHECK}])


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(("files", "score"), [({"out": "hello"}, 1), ({"out": "bye"}, 0), ({}, 0)])
def test_the_headline_is_the_share_resolved(project, model, cases, files, score):
    model.script = acting(lambda text: writing(files, "true"))
    report = project.json("suite", *TESTS, cases)
    assert (report["mean"], report["pass_rate"], report["criteria"]) == (score, score, {"resolved": score})


def test_the_tools_take_absolute_paths_and_bash_in_an_environment(project, model, tmp_path):
    project.env["MACHINE_ENV_CACHE"] = str(tmp_path / "cache")
    task = harbor_task(tmp_path / "task", f'docker_image = "{tiny_root(tmp_path / "root.tar")}"')
    calls = [
        ("write_file", {"path": "/etc/my/vars", "content": "word=bye\n"}),
        ("edit_file", {"path": "/etc/my/vars", "old": "bye", "new": "hello"}),
        ("run_command", {"command": "source /etc/my/vars && [[ $word ]] && echo $word > out; touch /etc/my/{1..500}"}),
        ("list_files", {"path": "/"}),
        ("search_files", {"text": "WORD", "path": "/etc"}),
        ("read_file", {"path": "/app/out"}),
        ("run_command", {"command": "sleep 9", "timeout_seconds": 0.1}),
    ]
    model.script = acting(lambda text: calls)

    assert project.json("suite", *TESTS, task)["pass_rate"] == 1

    *_, listing, found, read, slept = model.requests[-1].tool_results
    assert "/etc/ (50" in listing and "out" in listing.splitlines()
    assert (found, read) == ("/etc/my/vars:1: word=hello", "1\thello") and '"exit_code": 137' in slept
    schema = model.requests[0].body["tools"][-1]["function"]["parameters"]
    assert schema["properties"]["timeout_seconds"]["default"] == 600


def test_a_matrix_of_agents_names_each(project, cases):
    crashes = f"sh -c 'echo {'a long command ' * 40}; exit 1'"
    agents = [part for agent in (IDLE, WRONG, RIGHT, crashes) for part in ("--agent", agent)]

    done = project.json("matrix", *TESTS, cases, *agents, "--out", out := project.root / "runs.jsonl")

    means = {cell["agent"]: cell["report"]["mean"] for cell in done["cells"]}
    assert means == {RIGHT: 1, WRONG: 0, IDLE: 0, f"{crashes[:47]}… #4": 0}
    assert {row["cell"]: row["score"] for row in rows_in(out)} == {f"{name} · m": mean for name, mean in means.items()}
    assert "echo Done. · m" in project("watch", done["job"], COLUMNS="200").out

    predictions = project.root / "predictions.json"
    assert "of one suite" in project("results", done["job"], "--out", predictions).err
    names = set()
    for cell in done["cells"]:
        project.json("results", cell["job"], "--out", predictions)
        names |= {one["model_name_or_path"] for one in json.loads(predictions.read_text())}
    assert len(names) == 4


def test_the_command_stays_text(project):
    text = """{name} {0} \\n "]), x=1/0, y=([" ''' é"""
    agent = 'printf %s "{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
    with connect(workspace=project.root) as team:
        job = team.suite(cases=[{"input": "x", "expected": text}], grader="exact", agent=agent, model="m")
        assert job.wait().mean == 1 and [one.run.output for one in job.runs()] == [text]


def test_a_matrix_writes_its_file_again_after_a_pause(project, model):
    project.machine(cases=2)
    model.script = lambda request: refuse(401, "Bad key.")
    out = project.root / "runs.jsonl"
    job = project.json("matrix", "m", "--model", "m", "--model", "n", "--price-as", "m", "--out", out, code=3)["job"]
    assert not any(row["score"] for row in rows_in(out))
    model.script = lambda request: request.input

    project.json("resume", job)

    assert [(row["cell"], row["score"]) for row in rows_in(out)] == [("m", 1), ("m", 1), ("n", 1), ("n", 1)]


def test_a_run_that_did_not_end_is_no_prediction(project, model, cases):
    work = acting(lambda text: writing({"out": "half"}, "true"))
    model.script = lambda request: refuse(401, "Bad key.") if request.tool_results else work(request)
    result = project("suite", *TESTS, cases, "--out", project.root / "predictions.json")
    assert "leaves out 1 run" in result.err and json.loads(project.read("predictions.json")) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["suite", "--cases", "machines/m/cases.json"], "It has no hidden tests"),
        (["suite", "m", "--agent", IDLE], "in place of a machine"),
        (["suite", "--agent", IDLE, "--agent", RIGHT], "machine matrix"),
        (["suite", "--agent", " "], "is empty"),
        (["suite", "--agent", "sh -c 'echo"], "open quote"),
        (["suite", "--agent", "codex exec | tee log"], "so | would be plain text"),
        (["suite", "--agent", "DEBUG=1 codex"], "so DEBUG= would be plain text"),
        (["suite", "--agent", "support.agent:answer"], "machine new NAME --agent"),
        (["suite", "--agent", "sh -c 'echo {{input}}'"], "an argument of its own"),
        (["suite", "--agent", "python machines/m/machine.py"], "MACHINE_SANDBOX_FOLDERS"),
        (["suite", "--agent", "codex --key sk-0123456789abcdefghij"], "holds your OPENAI_API_KEY"),
        (["matrix", "--agent", IDLE, "--agent", IDLE], "named twice"),
        (["matrix", "--agent", IDLE, "--agent", RIGHT, "--instructions", "tasks.json"], "never sees the instructions"),
        (["matrix", "--agent", IDLE, "--agent", RIGHT, "--out", "predictions.json"], "of one suite"),
        (["matrix", "--agent", IDLE, "--agent", RIGHT, "--out", "runs.csv", "--dry-run"], "Leave out --dry-run"),
    ],
)
def test_what_could_not_be_measured_is_refused_before_any_job(project, cases, monkeypatch, arguments, message):
    project.machine()
    monkeypatch.chdir(project.root)
    result = project(arguments[0], *TESTS, cases, *arguments[1:], OPENAI_API_KEY="sk-0123456789abcdefghij")
    assert result.code == 2 and message in " ".join(result.err.split())
    assert project.json("jobs") == []
