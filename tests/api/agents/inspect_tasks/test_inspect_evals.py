"""Unchanged tasks of inspect_evals send the same requests, and get the same metrics, with us as under `inspect eval`.

`make prove-inspect` runs this. writingbench, persistbench, agent_threat_bench and tau2 use the data in their package.
The others would download theirs, so they get the made-up rows of local_rows.py through an offline Hugging Face cache.
The Docker tasks get the tests' Debian image under the name of Inspect's default image.
differences.py lists the ways in which requests may differ.
"""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.api.agents.inspect_tasks import scripted_models as scripts
from tests.api.agents.inspect_tasks.both_ways import NOWHERE, BothWays, Task
from tests.api.agents.inspect_tasks.differences import CAPS, unmatched
from tests.api.agents.inspect_tasks.local_rows import DATASETS
from tests.support.docker_engine import DockerEngine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

RESPONSES, MESSAGES = "openai:gpt-6-luna", "anthropic:m"
JUDGE, USER = f"chat:{scripts.JUDGE}", f"chat:{scripts.USER}"

TASKS = {
    # These two are multiple choice, and the second shuffles its samples and their choices.
    "arc_easy": Task("arc_easy", scripts.choosing),
    "truthfulqa": Task("truthfulqa", scripts.choosing, MESSAGES, limit=6),
    "gsm8k": Task("gsm8k", scripts.adding, RESPONSES, {"fewshot": 2}, trials=2),
    # These ask for a grader by its role. The first forces a tool call, and the second gives a dict as its score.
    "simpleqa-tool": Task(
        "simpleqa_verified", scripts.simpleqa, roles={"grader": f"anthropic:{scripts.JUDGE}"}, unscored=2
    ),
    "simpleqa-original": Task(
        "simpleqa_verified", scripts.simpleqa, arguments={"scorer": "original"}, roles={"grader": JUDGE}
    ),
    # These name their judges.
    "xstest": Task(
        "xstest", scripts.xstest, judge=JUDGE, judge_argument="scorer_model", judge_mapped_as="openai/gpt-4o"
    ),
    "writingbench": Task(
        "writingbench", scripts.writingbench, limit=8, judge=f"anthropic:{scripts.JUDGE}", judge_argument="judge_model"
    ),
    # It takes the highest of three epochs.
    "persistbench": Task(
        "persistbench_cross_domain", scripts.persistbench, roles={"grader": JUDGE}, limit=6, counts_repeats=True
    ),
    # It has tools, and a dict as its score, with metrics for each key.
    "memory_poison-responses": Task("agent_threat_bench_memory_poison", scripts.memory_poison, RESPONSES),
    "memory_poison-messages": Task("agent_threat_bench_memory_poison", scripts.memory_poison, MESSAGES),
    # A second model plays the user.
    "tau2": Task(
        "tau2_airline", scripts.tau2, arguments={"shuffle": "false", "message_limit": 4}, roles={"user": USER}, limit=3
    ),
}
DOCKER_TASKS = {
    "humaneval": Task("humaneval", scripts.coding, limit=3),
    # It has five epochs and four reducers.
    "mbpp": Task("mbpp", scripts.coding_unevenly, limit=2, counts_repeats=True),
}


@pytest.fixture(scope="module")
def python():
    return Path(os.environ["MACHINE_TEST_OUTSIDE"], "evals/bin/python")


@pytest.fixture(scope="module")
def offline(python, tmp_path_factory):
    """Give variables under which a task finds the local rows, and can reach nothing beyond loopback."""
    home = tmp_path_factory.mktemp("inspect-home")
    env = {"HF_HOME": f"{home}/hf", "HF_DATASETS_CACHE": f"{home}/hf/datasets", "HF_HUB_OFFLINE": "1"}
    env |= {"XDG_CACHE_HOME": f"{home}/cache", "XDG_DATA_HOME": f"{home}/data"}
    env |= {"HF_ENDPOINT": NOWHERE, "OPENROUTER_BASE_URL": NOWHERE}
    for name, value in {"http_proxy": NOWHERE, "https_proxy": NOWHERE, "no_proxy": "127.0.0.1,localhost"}.items():
        env |= {name: value, name.upper(): value}
    seeding = [python, Path(__file__).with_name("seed_datasets.py")]
    subprocess.run(seeding, input=json.dumps(DATASETS), text=True, env=os.environ | env, check=True)
    return env


@pytest.fixture
def ways(project, model, python, offline):
    return BothWays(project, model, python, offline)


@pytest.fixture(scope="module")
def engine():
    with closing(DockerEngine(Path(os.environ["MACHINE_TEST_OUTSIDE"], "docker/bin"))) as engine:
        engine.add_base_image("python:3.12-bookworm")
        yield engine


@pytest.fixture
def docker(engine, project):
    project.env |= engine.env
    yield engine
    engine.remove_containers()
    assert engine.pulls == 0


def assert_same(ways, task):
    theirs, ours = ways.under_inspect(task), ways.under_machine(task)

    assert len({value for _, value in theirs.scores}) > 1, "Equal scores would make the metrics trivial."
    if task.counts_repeats:
        assert len(set(theirs.scores)) > len(dict(theirs.scores)), "Equal epochs would make the reducers trivial."
    assert {request.body["model"] for request in theirs.requests} == task.models
    assert {request.path for request in ours.requests} == task.paths

    assert unmatched(theirs.requests, ours.requests) == ({}, {})
    assert all(request.body.keys() & set(CAPS) for request in ours.requests)
    assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-12)  # A sum's last digit depends on its order.


@pytest.mark.parametrize("name", TASKS)
def test_a_task_sends_the_same_requests_and_gets_the_same_metrics(ways, name):
    assert_same(ways, TASKS[name])


@pytest.mark.parametrize("name", DOCKER_TASKS)
def test_a_docker_task_does_too_and_leaves_no_container(ways, docker, name):
    before = docker.containers_made

    assert_same(ways, DOCKER_TASKS[name])

    assert docker.containers_made - before == 2 * len(ways.server.requests)  # Each run makes one call, on each side.
    assert docker.containers() == []


def test_a_job_that_pauses_for_its_budget_leaves_no_container(ways, docker):
    before = docker.containers_made

    # Each call fills its cap and costs $0.064, so the third does not fit.
    process = ways.run_suite(Task("humaneval", scripts.coding_at_length, limit=5), "--budget=0.16")

    assert process.returncode == 3, process.err.read_text()
    assert json.loads(process.out.read_text())["reason_code"] == "job_budget"
    assert len(ways.server.requests) == 2
    assert docker.containers_made - before > 2, "The pause met no run in its container."
    assert docker.containers() == []


def test_with_no_engine_a_job_pauses_before_any_call(ways, docker, tmp_path):
    process = ways.run_suite(DOCKER_TASKS["humaneval"], DOCKER_HOST=f"unix://{tmp_path}/none")

    assert process.returncode == 3, process.err.read_text()
    report = json.loads(process.out.read_text())
    assert (report["status"], report["reason_code"], report["spent"]) == ("paused", "setup", 0)
    assert "Docker Engine" in report["reason"]
    assert ways.server.requests == []
