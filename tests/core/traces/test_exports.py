"""`machine trace`. The slow tests hand its files to the real readers, which `make test-traces` installs."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
import zstandard

from machine_core.records.messages import AssistantMessage, SystemMessage, ToolCall, UserMessage
from machine_core.records.run import Run
from machine_core.traces import atif, dsh
from tests.support.model_server import CACHED, refuse, say

NAP = """
    import time

    @tool
    def nap(seconds: float) -> str:
        "Wait."
        time.sleep(seconds)
        return "rested"
"""

READ_DSH = """
import sys
from deepseek_harness import DeepSeekHarness
home, cwd, url, patch, *sessions = sys.argv[1:]
settings = dict(profile="sdk-minimal", patches=(patch,), base_url=url, api_key="x")
with DeepSeekHarness(dsh_home=home, cwd=cwd, **settings) as harness:
    for session in sessions:
        harness.resume_session(session)
"""
READ_ATIF = "import sys, atif\nfor path in sys.argv[1:]: atif.Trajectory.model_validate_json(open(path).read())"


def make_runs(project, model, *, nap):
    """A job with a plain, a tool-using and a failed run, and one with every kind of broken call."""
    project.machine(
        code=NAP, settings="tools=[nap]", cases=[{"id": n, "input": n} for n in ("plain", "tool", "odd", "failed")]
    )

    def script(request):
        results = len(request.tool_results)
        if request.input == "failed":
            return refuse(500)
        if request.input == "tool" and not results:
            return say("Wait.", reasoning="Hm.", calls=[("nap", {"seconds": nap})], usage=CACHED)
        if request.input == "odd" and results < 4:
            return say(calls=[("nap", '{"seconds": NaN}'), ("", '{"cut')])
        return say("\x1b[2JDone.", usage=CACHED)

    model.script = script
    job = project.json("suite", "m", code=3)["job"]
    return job, {run["case_id"]: run["id"] for run in project.json("runs")}


def seconds_by_dsh(events):
    at = {kind: [e["time"] / 1000 for e in events if e["type"] == kind] for kind in {e["type"] for e in events[1:]}}
    return [
        sum(at[end]) - sum(at[start])
        for start, end in (("step/start", "assistant/message"), ("tool/call", "tool/result"))
    ]


def test_each_format_has_its_own_token_arithmetic_and_the_measured_times(project, model):
    _, runs = make_runs(project, model, nap=0.2)
    run = Run.model_validate(project.json("show", runs["tool"])["run"])

    events = project.json("trace", run.id[:8], "--format", "dsh")
    usages = [event["data"]["usage"] for event in events if event["type"] == "assistant/message"]
    assert usages == [{"inputTokens": 10, "outputTokens": 50, "cacheReadTokens": 90}] * 2
    assert seconds_by_dsh(events) == pytest.approx([run.model_seconds, run.tool_seconds], abs=0.003)
    assert run.tool_seconds >= 0.2

    printed = project("trace", run.id, "--format", "atif")
    document = printed.json
    assert "\x1b" not in printed.out
    assert document["agent"]["tool_definitions"][0]["function"]["name"] == "nap"
    totals = document["final_metrics"]
    assert [totals[f"total_{kind}_tokens"] for kind in ("prompt", "cached", "completion")] == [200, 180, 100]
    step = document["steps"][2]
    answered = run.started_at + run.replies[0].request.ended
    assert datetime.fromisoformat(step["timestamp"]).timestamp() == pytest.approx(answered, abs=0.002, rel=0)
    assert step["observation"]["results"][0]["extra"]["seconds"] == pytest.approx(run.tool_seconds, abs=1e-5)

    failed = project.json("trace", runs["failed"])
    assert failed[-1]["data"]["reason"]["kind"] == "error"
    assert sum(event["type"] == "machine/request-failed" for event in failed) == 5

    odd = project("trace", runs["odd"], "--format", "atif")
    calls = [
        call for step in json.loads(odd.out, parse_constant=pytest.fail)["steps"] for call in step.get("tool_calls", ())
    ]
    assert len({call["tool_call_id"] for call in calls}) == 4
    assert calls[1]["extra"] == {"raw_arguments": '{"cut'}


def test_a_job_goes_to_a_folder_where_nothing_is_overwritten(project, tmp_path):
    project.machine(cases=2)
    job = project.json("suite", "m")["job"]
    assert "--output FOLDER" in project("trace", job).err
    assert "no run or job 'zz'" in project("trace", "zz").err

    first, second = map(Path, project.json("trace", job, "--output", tmp_path / "home")["files"])
    header = zstandard.ZstdDecompressor().decompressobj().decompress(first.read_bytes())
    assert json.loads(header)["id"] == first.parent.name

    first.write_bytes(b"continued in DSH")
    again = project.json("trace", job, "--output", tmp_path / "home", code=3)
    assert (again["files"], list(again["skipped"])) == ([str(second)], [first.parent.name])
    assert first.read_bytes() == b"continued in DSH"


def test_a_sessions_folder_is_named_as_dsh_names_it():
    path = dsh.path_in_home(Run(id="r", input=""), Path("/a b/~é:/🙂"))
    assert path.parts[1] == "--a~0020b-~007E~00E9-~D83D~DE42--"


def read(script, *arguments):
    command = [os.environ["MACHINE_TEST_READERS"], "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_the_real_readers_accept_every_kind_of_run_and_a_slow_tool_is_tool_time(project, model, tmp_path):
    job, runs = make_runs(project, model, nap=10)
    model_seconds, tool_seconds = seconds_by_dsh(project.json("trace", runs["tool"]))
    times = project.json("trace", runs["tool"], "--format", "atif")["final_metrics"]["extra"]
    print(f"DSH: model {model_seconds:.3f} s, tool {tool_seconds:.3f} s. ATIF: {times}")
    run = Run.model_validate(project.json("show", runs["tool"])["run"])
    assert tool_seconds > 9.99 and times["tool_seconds"] >= 10
    assert [model_seconds, times["model_seconds"]] == pytest.approx([run.model_seconds] * 2, abs=0.003)

    home, cwd = tmp_path / "home", project.root.resolve()
    project.json("trace", job, "--format", "dsh", "--output", home)
    documents = project.json("trace", job, "--format", "atif", "--output", tmp_path / "atif")["files"]

    talk = [SystemMessage(text="s"), UserMessage(text="a"), AssistantMessage(), UserMessage(text="b")]
    unanswered = AssistantMessage(tool_calls=[ToolCall(id="c", name="nap", arguments="{}")])
    unfinished = Run(input="a", machine="m", trajectory=[*talk, unanswered])
    documents.append(project.write("unfinished.json", atif.document(unfinished, [])))

    def store(run, lines):
        path = home / dsh.path_in_home(run, cwd)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(dsh.compressed(lines))

    lines = dsh.lines(unfinished, [], cwd)
    store(unfinished, lines)
    patch = project.write(
        "zstd.yml", "- id: sessions\n  config:\n    root: " + f"{home}/sessions\n    compression: zstd\n"
    )
    for accepted in (
        read(READ_ATIF, *documents),
        read(READ_DSH, home, cwd, model.url, patch, *runs.values(), unfinished.id),
    ):
        assert accepted.returncode == 0, accepted.stderr

    # The readers do read: each refuses a file with a step missing.
    store(unfinished, lines[:3] + lines[4:])
    assert "seq" in read(READ_DSH, home, cwd, model.url, patch, unfinished.id).stderr
    gapped = atif.document(unfinished, [])
    del gapped["steps"][1]
    assert "step_id" in read(READ_ATIF, project.write("gapped.json", gapped)).stderr
