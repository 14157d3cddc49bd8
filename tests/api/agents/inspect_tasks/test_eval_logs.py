"""Inspect's own reader opens the logs that we write, and comes to the same figures."""

import json
import re
import subprocess
import tracemalloc
from zipfile import ZipFile

import pytest

from tests.support.inspect_tasks import PYTHON, suite, write_tasks
from tests.support.model_server import refuse, say, verdict
from tests.support.project import JUDGED

READER = """
import json, sys
from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries, recompute_metrics

def figures(log):
    return {
        "/".join(filter(None, (score.name, score.reducer, name))): metric.value
        for score in log.results.scores
        for name, metric in score.metrics.items()
    }

log = read_eval_log(sys.argv[1])
read = {**log.model_dump(mode="json"), "written": figures(log)}
read["summaries"] = [one.model_dump(mode="json") for one in read_eval_log_sample_summaries(sys.argv[1])]
recompute_metrics(log, trust_log=True)
print(json.dumps(read | {"recomputed": figures(log)}))
"""
TASK = """
@metric
def count():
    def counted(scores: list[SampleScore]):
        return len(scores)
    return counted

@solver
def fragile():
    async def solve(state, generate):
        state = await generate(state)
        assert state.sample_id != "s2"
        return state
    return solve

@task
def added(cases=2, words="Add."):
    return Task(
        dataset=sums(cases),
        solver=[system_message(words), use_tools(add()), fragile()],
        scorer=[match(), model_graded_qa(model=get_model(role="grader"))],
        metrics=[accuracy(), count(), grouped(accuracy(), "odd")],
        epochs=Epochs(2, ["mean", "max"]),
    )
"""
TOOL = '''
@tool
def look(word: str) -> str:
    """Look a word up."""
    return word.upper()
'''


def read_by_inspect(project, log):
    done = subprocess.run([PYTHON, "-c", READER, log], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def members(log):
    with ZipFile(log) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}


@pytest.mark.thorough
def test_a_tasks_log_holds_its_own_samples_and_metrics(sums):
    file, log = write_tasks(sums, TASK), sums.root / "added.eval"
    report = suite(sums, f"{file}@added", "-T", "cases=3", "--model", "weak", "--map", "grader=j", "--out", log)

    read = read_by_inspect(sums, log)
    assert read["written"] == read["recomputed"] == report["metrics"]
    assert (read["written"]["match/max/accuracy"], read["written"]["match/mean/count"]) == (0.5, 2)
    spec = read["eval"]
    assert (spec["task"], spec["task_args"], spec["config"]["epochs"]) == ("added", {"cases": 3, "words": "Add."}, 2)
    assert spec["model"].endswith("/weak") and "inspect-ai" in spec["packages"]
    assert spec["metadata"]["judges"] == ["openai:j"]
    assert read["stats"]["model_usage"][spec["model"]]["input_tokens"] == report["usage"]["input"]
    has_crashed = {(f"s{n}", epoch): n == 2 for n in range(3) for epoch in (1, 2)}
    for listed in (read["samples"], read["summaries"]):
        assert {(one["id"], one["epoch"]): bool(one["error"]) for one in listed} == has_crashed
    assert (read["status"], read["results"]["completed_samples"]) == ("success", 4)
    assert not re.search(r"127\.0\.0\.1|[0-9a-f]{48}", json.dumps(members(log)))


@pytest.mark.thorough
def test_a_suite_of_our_own_has_each_criterion_as_a_score(project, model):
    def script(request):
        if request.is_judge:
            return verdict(0.5, "Half.")
        if not request.tool_results:
            return say(calls=[("look", {"word": "a"})], reasoning="Hm.")
        return "No." if request.input == "m 1" else request.input

    model.script, log = script, project.root / "m.eval"
    project.machine(code=TOOL, settings="tools=[look]", evaluator=JUDGED, cases=3)
    report = project.json("suite", "m", "--trials", 2, "--out", log)

    read = read_by_inspect(project, log)
    assert read["written"] == pytest.approx(read["recomputed"])
    means = {"(overall)": report["mean"], "same": 2 / 3, "good": 0.5}
    assert {name: read["written"][f"{name}/mean"] for name in means} == pytest.approx(means)
    assert read["written"]["(overall)/stderr"] == report["stderr"]
    sample = read["samples"][1]
    assert [message["role"] for message in sample["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert (sample["id"], sample["output"]["completion"]) == ("c1", "No.")
    assert sample["scores"]["good"]["explanation"] == "Half."
    first, tool, second = sample["events"][:3]
    assert (len(first["input"]), len(second["input"])) == (2, 4)
    assert (tool["arguments"], tool["result"]) == ({"word": "a"}, "A")


def test_a_log_with_runs_that_errored_are_missing_or_were_pruned_is_no_success(project, model):
    project.machine(cases=3)
    log = project.root / "m.eval"

    def written(job):
        said = project("results", job, "--out", log).err
        header, summaries = (members(log)[name] for name in ("header.json", "summaries.json"))
        assert (header["status"] != "success") == ("m.eval has the status" in said)
        return header["status"], [(bool(one["error"]), bool(one["scores"])) for one in summaries]

    model.script = lambda request: refuse(400) if request.input == "m 2" else request.input
    job = project.json("suite", "m", code=3)["job"]
    assert written(job) == ("error", [(False, True), (False, True), (True, False)])
    model.script = lambda request: request.input
    project.json("resume", job)
    assert written(job) == ("success", [(False, True)] * 3)
    project.json("prune", "--older-than", "0s")
    assert written(job) == ("error", [(True, False)] * 3)
    project.machine(cases=3, settings="max_output_tokens=60")
    assert written(project.json("suite", "m", "--budget", "0.0005", code=3)["job"])[0] == "cancelled"


def test_a_log_is_of_one_suite_and_is_no_baseline(project, model):
    project.machine()
    log = project.root / "m.eval"
    several = project.json("matrix", "m", "--model", "m", "--model", "n", "--out", log, code=2)
    assert "An Inspect log is of one suite" in several["error"] and not model.requests
    job = project.json("suite", "m", "--out", log)["job"]
    for command in (["diff", log, job], ["suite", "m", "--baseline", log]):
        assert "is an Inspect log, which cannot be compared" in project.json(*command, code=2)["error"]
    assert len(model.requests) == 4


def test_writing_holds_one_run_at_a_time(project, model):
    model.script, size = lambda request: request.input + " word" * 20_000, 100_000
    project.machine(cases=60)
    job = project.json("suite", "m", "--out", project.root / "first.eval")["job"]
    tracemalloc.start()
    try:
        project.json("results", job, "--out", project.root / "m.eval")
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(members(project.root / "m.eval")) == 62 and most < 40 * size
