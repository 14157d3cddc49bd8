"""`--tier batch`, from the command line, against stand-ins of both providers' batch services."""

import itertools
import signal

import pytest

from machine_api.operations.suite import RunSuite
from machine_core.models.prompt import AGENT_OUTPUT_TOKENS
from tests.support.batch_jobs import (
    HALF_A_CALL,
    PROVIDERS,
    assert_books_balance,
    doubler,
    input_of,
    is_judge,
    sizes,
    use_batches,
    verdict,
)
from tests.support.batch_services import OTHER_KEY, BatchServer
from tests.support.model_server import error
from tests.support.waiting import until

BATCH = ("suite", "m", "--tier", "batch")


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setattr("machine_workers.runtime.courier._LOOK_SECONDS", 0.03)
    monkeypatch.setattr("machine_workers.store.scheduling.batches._SOONEST_LOOK", 0.03)
    with BatchServer() as server:
        use_batches(project, server)
        project.machine()
        yield server


def submitted(client, server, **options):
    """Start a suite, and give it once its first batch is known to be at the provider."""
    server.ends_at_poll = None
    job = client.perform(RunSuite(name="m", tier="batch", **options)).job
    until(lambda: any(batch.id for batch in client.service.jobs.get(job).batches))
    return client.service.jobs.get(job)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_run_with_a_tool_and_a_judge_takes_one_batch_for_each_step(project, server, provider):
    use_batches(project, server, provider)
    doubler(project)

    report = project.json(*BATCH, "--trials", 2)

    assert (report["graded"], report["mean"], sizes(server)) == (8, 1, [8, 8, 8])
    assert (report["spent"], report["saved"]) == (24 * HALF_A_CALL, {"batch": 24 * HALF_A_CALL})
    assert report["latency_median"] is None
    assert_books_balance(project, server, report["job"])
    assert "It saved $0.0024 by batches." in project("watch", report["job"]).out
    assert "Saved $0.0024 by batches." in project("ledger").out


def test_a_silent_a_wrong_and_a_refused_reply_pass_nothing(project, server):
    replies = {"m 0": "", "m 1": "wrong", "m 2": error(400, "That is not allowed."), "m 3": "m 3"}
    use_batches(project, server, decide=lambda asked: replies[input_of(asked)])

    report = project.json(*BATCH, code=3)

    assert {case["id"]: case["scores"] for case in report["cases"]} == {"c0": [0], "c1": [0], "c2": [], "c3": [1]}
    assert (report["errors"], sizes(server)) == (1, [4])
    assert_books_balance(project, server, report["job"])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_expired_failed_and_cancelled_requests_are_sent_again_and_never_scored(project, server, provider, database_url):
    use_batches(project, server, provider)
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(cases=[{"input": f'{n} метель \0 \\ " \u2028 😀'} for n in range(8)])
    endings = iter([{"expired": 2, "failed": 1, "cancelled": 1}, {"expired": 1}, {}])
    server.ending = lambda batch: next(endings)

    report = project.json(*BATCH)

    assert (report["graded"], report["mean"], sizes(server)) == (8, 1, [8, 4, 1])
    assert_books_balance(project, server, report["job"])


def test_a_request_that_always_expires_is_an_error_until_a_resume(project, server):
    project.machine(cases=1)
    server.ending = lambda batch: {"expired": 1}
    report = project.json(*BATCH, code=3)
    assert (report["errors"], report["mean"], report["spent"], sizes(server)) == (1, None, 0, [1] * 5)
    assert "expired" in next(iter(report["error_causes"]))

    server.ending = lambda batch: {}
    assert project.json("resume", report["job"])["mean"] == 1


def test_judges_share_a_batch_and_none_is_given_anothers_verdict(project, server):
    scores = itertools.count(1)
    use_batches(project, server, decide=lambda asked: verdict(next(scores) / 10) if is_judge(asked) else "Hello.")
    project.machine(evaluator='{"a": judge(), "b": judge(), "c": judge()}', cases=1)
    project.edit("machines/m/machine.py", 'f"It is {name}."', '"It is good."')
    server.ending = lambda batch: {"expired": int(len(batch.requests) == 3)}

    report = project.json(*BATCH)

    assert (sorted(report["criteria"].values()), sizes(server)) == ([0.1, 0.2, 0.3], [1, 3, 1])
    assert_books_balance(project, server, report["job"])


def test_a_judge_that_is_asked_again_is_paid_once_for_each_reply(project, server):
    def decide(asked):
        return verdict() if "could not be read" in asked.text else "Hm."

    use_batches(project, server, decide=decide)
    project.machine(evaluator='{"good": judge()}', cases=2)

    report = project.json(*BATCH)

    assert (report["mean"], sizes(server)) == (1, [2, 2, 2])
    assert_books_balance(project, server, report["job"])


def test_a_loop_that_asks_the_same_thrice_gets_three_replies(project, server):
    numbers = itertools.count()
    use_batches(project, server, decide=lambda asked: str(next(numbers)))
    project.machine(evaluator='{"all": check("all", lambda run: run.output == "012")}', cases=1)
    loop = 'def run(task):\n    return "".join(task.ask([Message("user", {})]).text for _ in range(3))\n'
    project.write(
        "machines/m/loop.py", "import time\nfrom machine_core.loop import Message\n" + loop.format("task.input")
    )
    report = project.json(*BATCH)
    assert (report["mean"], sizes(server)) == (1, [1, 1, 1])
    assert_books_balance(project, server, report["job"])

    project.edit("machines/m/loop.py", "task.input", "str(time.time())")
    changing = project.json(*BATCH, code=3)
    assert (changing["graded"], sizes(server)[3:]) == (0, [1])
    assert "asked its model something else" in next(iter(changing["error_causes"]))


def test_a_run_that_outgrows_its_window_pays_for_no_reply_that_it_does_not_use(project, server):
    def decide(asked):
        if asked.text.count("x" * 500) > 2:
            return error(
                400, "This model's maximum context length is 900 tokens. Your messages resulted in 950 tokens."
            )
        return ("read", {}) if asked.results < 5 else "m 0"

    use_batches(project, server, decide=decide)
    code = '@tool\ndef read() -> str:\n    """Read."""\n    return "x" * 500\n'
    project.machine(code=code, settings="tools=[read], drop_old_results=True", cases=1)

    report = project.json(*BATCH)

    assert (report["mean"], len(server.billed)) == (1, 6)
    assert_books_balance(project, server, report["job"])


def test_files_outlast_the_wait_between_two_steps(project, server):
    steps = [("put", {}), ("get", {})]
    use_batches(project, server, decide=lambda asked: steps[asked.results] if asked.results < 2 else asked.text)
    code = '''
        @tool
        def put(sandbox: Sandbox) -> str:
            """Put."""
            sandbox.write("note.txt", "kept")
            return "Done."

        @tool
        def get(sandbox: Sandbox) -> str:
            """Get."""
            return sandbox.read("note.txt").upper()
    '''
    project.machine(
        evaluator='{"a": check("a", lambda run: "KEPT" in run.output)}', code=code, settings="tools=[put, get]"
    )

    assert project.json(*BATCH)["mean"] == 1


def test_batches_are_sized_to_the_budget_and_earlier_trials_are_finished_first(project, server):
    doubler(project, cases=20)
    project.edit("machines/m/machine.py", ', "good": judge()', "")
    project.edit("machines/m/machine.py", "tools=[double]", "tools=[double], max_output_tokens=100")

    paused = project.json(*BATCH, "--budget", 0.002, code=3)

    assert (paused["reason_code"], paused["reserved"]) == ("job_budget", 0)
    assert max(sizes(server)) < 10
    assert 0.0015e9 < server.bill() <= 0.002e9
    assert paused["graded"] * 2 >= len(server.billed) - 1
    report = project.json("resume", paused["job"], "--budget", 1)
    assert (report["graded"], report["mean"], len(server.billed)) == (20, 1, 40)
    assert_books_balance(project, server, report["job"])


def test_a_waiting_job_holds_its_whole_batch_and_no_worker_and_says_since_when(project, server):
    with project.client() as client:
        job = submitted(client, server)
        assert (job.in_flight, job.spent, job.seconds_left) == (0, 0, None)
        assert job.reserved > 4 * AGENT_OUTPUT_TOKENS * 1000
        assert job.waiting.startswith("waiting on 1 batch for openai:m, with 4 requests, since 20")
        assert [(batch.id, batch.requests) for batch in job.batches] == [(server.batches[0].id, 4)]
        assert {queue.backlog for queue in client.service.team.fleet().queues} == {0}


def test_a_batch_leaves_half_of_a_shared_budget_to_direct_calls(project, server, model):
    project.machine(cases=40)
    project("budget", "set", "0.2")
    with project.client() as client:
        job = submitted(client, server)
        assert 0.08e9 < job.reserved <= 0.1e9
        assert "the team's budget has no room yet for" in job.waiting
        assert project.json("suite", "m", "--base-url", model.url, "--limit", 3)["mean"] == 1


@pytest.mark.parametrize("provider", PROVIDERS)
def test_cancelling_stops_the_batch_and_keeps_what_was_paid_for(project, server, provider):
    use_batches(project, server, provider)
    with project.client() as client:
        job = submitted(client, server).job
    assert "reserved until a resume" in project("cancel", job).out
    assert server.batches[0].is_cancelled
    server.end(server.batches[0], cancelled=3)
    server.ends_at_poll = 1

    assert (project.json("resume", job)["mean"], sizes(server)) == (1, [4, 3])
    assert_books_balance(project, server, job)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_batches_shrink_until_the_providers_queue_takes_them(project, server, provider):
    use_batches(project, server, provider)
    project.machine(cases=8)
    server.most_queued_tokens = 120

    report = project.json(*BATCH)

    assert (report["mean"], len(server.billed)) == (1, 8)
    assert_books_balance(project, server, report["job"])


def test_another_accounts_key_pauses_the_job_and_loses_nothing(project, server):
    with project.client() as client:
        job = submitted(client, server).job
    server.ends_at_poll = 1

    paused = project.json("resume", job, code=3, OPENAI_API_KEY=OTHER_KEY)
    assert (paused["reason_code"], len(paused["batches"])) == ("key", 1)

    assert (project.json("resume", job)["mean"], sizes(server)) == (1, [4])


def test_replies_that_the_provider_no_longer_keeps_are_booked_as_estimates(project, server):
    with project.client() as client:
        job = submitted(client, server)
    server.batches[0].is_gone, server.ends_at_poll = True, 1

    assert (project.json("resume", job.job)["mean"], sizes(server)) == (1, [4, 4])
    (total,) = project.json("ledger")["totals"]
    assert (round(total["estimated_usd"] * 1e9), total["reserved_usd"]) == (job.reserved, 0)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("stage", ["before_create", "after_create", "poll", "results"])
def test_a_lost_connection_sends_nothing_twice(project, server, provider, stage):
    use_batches(project, server, provider)
    server.drop(stage)

    report = project.json(*BATCH, MACHINE_LEASE_SECONDS="1")

    assert (report["mean"], sizes(server)) == (1, [4])
    assert_books_balance(project, server, report["job"])


def test_a_refused_setting_pauses_the_job_and_a_server_without_batches_costs_nothing(project, server, model):
    use_batches(project, server, decide=lambda asked: error(400, "Unsupported parameter: 'temperature'."))
    assert project.json(*BATCH, "--temperature", 1, code=3)["reason_code"] == "refused_setting"

    model.script = lambda request: error(404, "Not found.")
    paused = project.json(*BATCH, "--harness", "anthropic", code=3, ANTHROPIC_BASE_URL=model.url)
    assert ("has no batch service" in paused["reason"], paused["spent"], paused["reserved"]) == (True, 0, 0)


def test_a_matrix_sends_one_batch_for_each_model_and_stored_runs_are_judged_in_one(project, server):
    matrix = project.json("matrix", "m", "--model", "m", "--model", "anthropic:small", "--tier", "batch")
    assert ([cell["report"]["mean"] for cell in matrix["cells"]], sizes(server)) == ([1, 1], [4, 4])
    assert_books_balance(project, server, matrix["job"])

    project.machine(evaluator='{"good": judge()}')
    assert (project.json("grade", "m", "--tier", "batch")["graded"], sizes(server)[2:]) == (8, [8])


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["suite", "outside"], "keeps running until its model answers"),
        (["suite", "m", "--harness", "pi", "--provider", "openai"], "keeps running until its model answers"),
        (["optimize", "m"], "has many rounds"),
        (["suite", "m", "--model", "deepseek:m"], "has no batch tier"),
    ],
)
def test_what_cannot_wait_is_refused_before_spending(project, server, command, said):
    project.machine("outside", settings='agent=command(["true"])')
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"held {n}"} for n in range(30)])

    result = project(*command, "--tier", "batch")

    assert (result.code, said in " ".join(result.err.split())) == (2, True), result.err
    assert not server.requests


@pytest.mark.thorough
def test_ctrl_c_leaves_the_batch_at_its_provider_and_resume_collects_it(project, server):
    server.ends_at_poll = None
    command = project.spawn(*BATCH)
    until(lambda: "waiting on 1 batch" in command.err.read_text() and server.batches and server.batches[0].polls)
    command.send_signal(signal.SIGINT)
    assert command.wait() == 3
    assert "reserved until a resume" in " ".join(command.out.read_text().split())
    server.end(server.batches[0])

    report = project.json("resume", project.json("jobs")[0]["job"])

    assert (report["mean"], sizes(server)) == (1, [4])
    assert_books_balance(project, server, report["job"])


def test_a_race_in_batches_sends_a_batch_a_round_and_its_savings_add_up_to_the_plain_bill(project, server):
    use_batches(project, server, decide=lambda asked: input_of(asked) if asked.body["model"] == "m" else "Wrong.")
    project.machine(cases=120)

    race = project.json("matrix", "m", "--model", "m", "--model", "small", "--race", "--tier", "batch", "--budget", 9)

    assert ([cell["dropped_after"] for cell in race["cells"]], sizes(server)) == ([None, 50], [50, 50])
    assert [cell["cost_per_run"] for cell in race["cells"]] == [200_000, 20_000]
    assert race["spent"] + sum(race["saved"].values()) == 120 * (200_000 + 20_000)
    (total,) = project.json("ledger")["totals"]
    assert (total["calls"], total["saved_by_race_usd"], total["saved_by_batch_usd"]) == (100, 0.0154, 0.0055)


def test_runs_of_a_batch_are_reused_and_a_dry_run_gives_the_price_each_way(project, server):
    first = project.json(*BATCH)["job"]
    more = ("suite", "m", "--trials", 3, "--reuse", first)

    forecast = project.json(*more, "--dry-run")
    assert (forecast["listed_cost"], forecast["cost"]) == (24 * HALF_A_CALL, 16 * HALF_A_CALL)
    assert forecast["tier_costs"] == {"flex": 8 * HALF_A_CALL, "batch": 8 * HALF_A_CALL}

    report = project.json(*more, "--tier", "batch", "--budget", forecast["budget_for_one_batch"] * 1.05 / 1e9)
    assert (report["reused"], sizes(server)) == (4, [4, 8])
    assert report["saved"] == {"reuse": 4 * HALF_A_CALL, "batch": 8 * HALF_A_CALL}
    assert project.json("status", report["job"])["saved"] == report["saved"]


def test_a_job_that_its_budget_paused_between_batches_gives_the_interval_of_what_it_ran(project, server):
    project.machine(cases=60, settings="max_output_tokens=50")

    paused = project.json(*BATCH, "--budget", 0.003, code=3)

    assert (paused["graded"], paused["sample"]["unscored"]) == (len(server.billed), 0)
    assert paused["sample"]["interval"][0] > 0.8
    assert project("resume", paused["job"], "--tier", "flex").code == 2


def test_the_gate_weighs_no_latency_from_batches(project, server):
    use_batches(project, server, decide=lambda asked: input_of(asked) if asked.body["model"] == "small" else "Wrong.")
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"held {n}"} for n in range(12)])
    project.json(*BATCH)

    gate = project.json("propose", "m", "--model", "small", "--tier", "batch")

    assert (gate["verdict"], sizes(server)[1:]) == ("better", [12, 12])
    assert (gate["live"]["latency_median"], gate["candidate"]["untimed"]) == (None, 12)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_question_about_stored_runs_takes_one_batch(project, server, provider):
    use_batches(project, server, provider)
    job = project.json(*BATCH)["job"]
    use_batches(project, server, provider, lambda asked: '{"reason": "So.", "quote": "", "answer": "no"}')
    found = project.json("explain", job, "--ask", "Is it rude?", "--tier", "batch")
    assert (found["rate"], found["spent"], sizes(server)) == (0, 4 * HALF_A_CALL, [4, 4])
