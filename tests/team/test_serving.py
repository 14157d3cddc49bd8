"""Many requests to /v1/live-runs at once."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from machine_api.operations.suite import RunSuite
from machine_core.records.errors import NotFound
from tests.support.model_server import say
from tests.support.project import CALL_COST
from tests.support.waiting import until

NAMES_ITS_PROCESS = """
    import os

    def answer(input):
        return str(os.getpid())
"""


def ask(project, input="Hi."):
    body, token = {"project": "test", "machine": "m", "input": input}, project.env["MACHINE_TOKEN"]
    url, headers = f"{project.env['MACHINE_URL']}/v1/live-runs", {"Authorization": f"Bearer {token}"}
    return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=120).json()


def test_all_are_in_flight_under_a_daily_limit_and_each_gets_its_own_reply(project, model, start_team):
    project.machine(code='@tool\ndef look() -> str:\n    return "x"', settings="tools=[look], max_steps=100")
    team = start_team()
    team.start_workers(1)
    project.json("suite", "m")
    project.json("budget", "set", 20, "--member", "admin", "--per", "day")
    inputs = [f"Question {number % 50}?" for number in range(60)]
    model.open.clear()
    with ThreadPoolExecutor(len(inputs)) as threads:
        replies = threads.map(lambda input: ask(project, input), inputs)
        until(lambda: model.in_flight == len(inputs))
        model.open.set()
        assert [(reply["output"], reply["cost"]) for reply in replies] == [(input, CALL_COST) for input in inputs]
    until(lambda: team.scalar("SELECT count(*) FROM jobs WHERE kind = 'run' AND status = 'done'") == len(inputs))


def test_requests_share_a_function_agent_s_process_until_the_live_version_changes(project, start_team):
    project.machine(code=NAMES_ITS_PROCESS, settings="agent=answer", cases=1)
    start_team().start_workers(1, "--processes", 1)
    project.json("suite", "m")
    (first,) = {ask(project)["output"] for _ in range(3)}
    project.edit("machines/m/machine.py", "str(os.getpid())", "f'{os.getpid()} v2'")
    project.json("commit", "m", "--edits", "--force")
    process, version = ask(project)["output"].split()
    assert (process != first, version) == (True, "v2")


def test_no_request_sees_what_a_tool_kept_from_another(project, model, start_team):
    project.machine(
        code="seen = []\n@tool\ndef count() -> int:\n    return len(seen.append(1) or seen)", settings="tools=[count]"
    )
    model.script = lambda request: request.tool_results[0] if request.tool_results else say(calls=[("count", {})])
    start_team().start_workers(1, "--processes", 1)
    project.json("suite", "m")
    assert [ask(project)["output"] for _ in range(3)] == ["1"] * 3


def test_a_look_at_a_job_waits_only_while_that_job_runs(project, model):
    project.machine(cases=1)
    model.open.clear()
    with project.client() as client, ThreadPoolExecutor(1) as thread:
        jobs, job = client.service.jobs, client.perform(RunSuite(name="m")).job
        look = thread.submit(jobs.get, job[:8], 3600)
        assert (jobs.get(job, 0.2).status, look.done()) == ("running", False)
        model.open.set()
        assert look.result(90).status == jobs.get(job, 3600).status == "done"
        with pytest.raises(NotFound):
            jobs.get("none", 3600)
