"""A deployed service as the agent."""

import pytest

from tests.support.agents import PLAIN_CLIENT, bill
from tests.support.model_server import ModelServer, Reply, refuse
from tests.support.project import CALL_COST, JUDGED


@pytest.fixture
def service():
    with ModelServer() as server:
        server.script = lambda request: Reply({"data": [{"text": request.body["q"]}], "billing": {"usd": 0.002}})
        yield server


def with_endpoint(project, service, more="", body='{"q": "{{input}}"}', **machine):
    agent = f'endpoint("{service.url}/ask/", body={body}, answer="data.0.text", {more})'
    project.machine(settings=f"agent={agent}", **machine)


def test_a_stated_price_is_charged_and_the_judge_stays_on_the_machines_model(project, service, model):
    with_endpoint(project, service, 'price=0.01, key_env="SERVICE_KEY"', evaluator=JUDGED)
    assert "Set SERVICE_KEY" in project("suite", "m").err
    assert project.json("suite", "m", SERVICE_KEY="key-12345", OPENAI_API_KEY="sk-other")["pass_rate"] == 1
    assert project.json("jobs")[0]["spent"] == 4 * (10_000_000 + CALL_COST)
    assert {(one.path, one.headers["authorization"]) for one in service.requests} == {("/v1/ask/", "Bearer key-12345")}


def test_a_budget_stops_it_and_a_reported_cost_is_what_is_charged(project, service):
    with_endpoint(project, service, 'price=0.01, cost="billing.usd"')
    project("suite", "m", "--budget", "0.013")
    (job,) = project.json("jobs")
    assert (job["reason_code"], job["spent"], len(service.requests)) == ("job_budget", 4_000_000, 2)


def test_without_a_price_the_cost_is_unknown_and_a_budget_refuses_it(project, service):
    with_endpoint(project, service)
    assert "no stated price" in project("suite", "m", "--price-as", "m").err and not service.requests
    result = project("suite", "m", "--budget", "none")
    assert "unknown for" in result.out and "$0.00" not in result.out
    assert "authorization" not in service.requests[0].headers
    assert "chooses its own model" in project("matrix", "m", "--model", "a", "--model", "b", "--budget", "none").err


def test_a_passing_fault_is_retried_and_a_wrong_path_is_no_score(project, service):
    replies = iter([refuse(500), Reply({"data": [{"text": "m 0"}]}), Reply({"result": "m 0"})])
    service.script = lambda request: next(replies)
    with_endpoint(project, service, "price=0", cases=1)
    assert project.json("suite", "m")["pass_rate"] == 1
    result = project("suite", "m")
    assert "has no `data.0.text`" in " ".join((result.out + result.err).split()) and result.code


def test_a_service_that_is_sent_the_token_is_metered_by_the_gateway(project, service, model):
    exec(PLAIN_CLIENT, client := {})
    service.script = lambda request: Reply({"data": [{"text": client["ask"](**request.body)}]})
    with_endpoint(project, service, body='{"text": "{{input}}", "url": "{{base_url}}", "token": "{{token}}"}')
    assert project.json("suite", "m")["pass_rate"] == 1
    assert project.json("jobs")[0]["spent"] == bill(model) == 4 * CALL_COST


def test_a_service_on_the_gateway_that_crashes_on_the_models_reply_is_graded(project, service, model):
    exec(PLAIN_CLIENT, client := {})

    def answer(request):
        said = client["ask"](**request.body)
        return refuse(500, "JSONDecodeError") if said == "m 0" else Reply({"data": [{"text": said}]})

    service.script = answer
    body = '{"text": "{{input}}", "url": "{{base_url}}", "token": "{{token}}"}'
    with_endpoint(project, service, body=body, cases=2)
    report = project.json("suite", "m")
    assert (report["mean"], report["stop_reasons"]) == (0.5, {"loop_failed": 1, "finished": 1})

    service.script = lambda request: refuse(503)
    assert project.json("suite", "m", code=3)["graded"] == 0
