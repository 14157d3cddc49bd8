"""`machine finetune`: the real SDK against a server that fails in each way that Tinker may."""

import itertools
import json
import threading

import pytest

from machine_api.operations.train import Finetune
from machine_core.improve.train.examples import read_examples
from machine_core.models.providers.tinker import session
from tests.support.waiting import until

TOKEN_COST = 3_000


@pytest.fixture
def command(project, tinker):
    """24 steps of one example each."""
    said = [[{"role": "user", "content": f"q{n:02}"}, {"role": "assistant", "content": f"a{n:02}"}] for n in range(12)]
    file = project.write("data.jsonl", "".join(json.dumps({"messages": messages}) + "\n" for messages in said))
    return ["finetune", file, "--model", tinker.model, "--epochs", 2, "--batch-size", 1]


def at_step(tinker, step, fault):
    tinker.fault = lambda route: fault() if route == "forward_backward" and len(tinker.batches) == step - 1 else None


def assert_whole(report, tinker):
    assert report["losses"] == pytest.approx([1 / step for step in range(1, 25)])
    assert tinker.weights[report["checkpoint"]] == 24


def events(project, kind):
    with project.client() as client:
        return [event.data for event in client.service.team.events(limit=1000).items if event.kind == kind]


def test_it_trains_on_replies_alone_and_pays_by_the_token(project, tinker, command):
    report = project.json(*command, "--rank", 4, "--rate", 0.024)

    assert_whole(report, tinker)
    learned = [datum for batch in tinker.batches for datum in batch]
    expected = {
        f"<|im_start|>user\nq{n:02}<|im_end|>\n<|im_start|>assistant\n": f"<think>\n\n</think>\n\na{n:02}<|im_end|>"
        for n in range(12)
    }
    assert {datum.given: datum.reply for datum in learned[:12]} == expected
    assert learned[:12] != learned[12:], "each epoch has an order of its own"
    assert (tinker.rank, tinker.rates) == (4, pytest.approx([n / 1000 for n in range(24, 0, -1)]))
    assert report["tokens"] == tinker.trained_tokens
    assert report["cost"] == report["spent"] == tinker.trained_tokens * TOKEN_COST
    assert [state["step"] for state in report["states"]] == [10, 20]
    assert [step["loss"] for step in events(project, "finetune.step")] == report["losses"]
    assert "telemetry" not in tinker.routes
    assert "1.000 █▅▃▃" in project("watch", report["job"]).out


@pytest.mark.parametrize(("status", "remedy"), [(401, "check TINKER_API_KEY"), (402, "add credit")])
def test_a_refused_key_or_bill_pauses_it_and_costs_nothing(project, tinker, command, status, remedy):
    tinker.fault = lambda route: status
    job = project.json(*command, code=3)
    assert (job["status"], job["spent"]) == ("paused", 0)
    assert remedy in job["reason"]

    at_step(tinker, 13, lambda: status)
    job = project.json("resume", job["job"], code=3)
    assert (job["status"], job["spent"]) == ("paused", tinker.trained_tokens * TOKEN_COST)
    assert remedy in job["reason"]

    tinker.fault = lambda route: None
    assert_whole(project.json("resume", job["job"]), tinker)
    assert len(tinker.batches) == 12 + 14, "it went on from the state saved at step 10"


def test_a_passing_500_is_ridden_out_and_charged_once(project, tinker, command):
    statuses = itertools.chain([500], itertools.repeat(None))
    at_step(tinker, 2, lambda: next(statuses))
    report = project.json(*command)
    assert_whole(report, tinker)
    assert report["spent"] == report["tokens"] * TOKEN_COST


@pytest.mark.parametrize("fault", ["500", "hang"])
def test_a_server_that_has_gone_away_pauses_it(project, tinker, command, monkeypatch, fault):
    clock = session.time.monotonic

    def fail():
        monkeypatch.setattr(session, "time", type("Later", (), {"monotonic": lambda: clock() + next(hours) * 3600}))
        return 500 if fault == "500" or tinker.released.wait() else None

    hours = itertools.count(1)
    at_step(tinker, 12, fail)
    job = project.json(*command, code=3)
    assert job["status"] == "paused"
    assert "no news of a request for 600 s" in job["reason"]
    assert job["spent"] == tinker.trained_tokens // 11 * 12 * TOKEN_COST, "the lost step may have been billed"

    monkeypatch.undo()
    tinker.fault = lambda route: None
    assert_whole(project.json("resume", job["job"]), tinker)


@pytest.mark.parametrize("hangs", [False, True])
def test_cancelling_saves_what_was_paid_for_and_does_not_wait_for_a_hang(project, tinker, command, monkeypatch, hangs):
    reached = threading.Event()
    at_step(tinker, 4, lambda: reached.set() or (tinker.released.wait() and hangs and 400))
    if hangs:
        monkeypatch.setattr(session, "GRACE_SECONDS", 0)
    with project.client() as client:
        job = client.perform(Finetune(file=command[1], model=tinker.model, epochs=2, batch_size=1))
        until(reached.is_set)
        client.service.jobs.cancel(job.job)
        if not hangs:
            tinker.released.set()
        job = client.wait(job.job)
    assert (job.status, job.reserved) == ("cancelled", 0)
    assert len(tinker.batches) == (3 if hangs else 4)

    tinker.fault = lambda route: None
    assert_whole(project.json("resume", job.job), tinker)
    assert len(tinker.batches) == (3 + 24 if hangs else 24)


def test_a_state_that_cannot_be_loaded_starts_it_over(project, tinker, command):
    at_step(tinker, 12, lambda: 401)
    job = project.json(*command, code=3)
    tinker.fault = lambda route: 422 if route == "load_weights" else None
    report = project.json("resume", job["job"])
    assert_whole(report, tinker)
    assert report["cost"] == tinker.trained_tokens * TOKEN_COST > report["tokens"] * TOKEN_COST
    assert len(events(project, "finetune.restarted")) == 1


@pytest.mark.thorough
def test_a_killed_workers_job_goes_on_from_the_last_save(project, tinker, command, start_team):
    team = start_team(**project.env, MACHINE_LEASE_SECONDS="5")
    reached = threading.Event()
    at_step(tinker, 14, lambda: reached.set() or (tinker.released.wait() and 400))
    (first,) = team.start_workers(1)
    job = project.json(*command, "--detach")["job"]
    until(reached.is_set)
    first.kill()
    tinker.fault = lambda route: None
    team.start_workers(1, "--queues", "train")

    report = project.json("watch", job)
    assert_whole(report, tinker)
    assert len(tinker.batches) == 13 + 14
    step_cost = report["tokens"] // 24 * TOKEN_COST
    by_kind = dict(
        map(tuple, team.sql("SELECT kind, sum(amount) FROM ledger WHERE purpose = 'training' GROUP BY kind"))
    )
    assert by_kind == {"charge": 27 * step_cost, "estimate": step_cost}


def test_a_budget_that_cannot_finish_it_is_not_touched(project, tinker, command):
    job = project.json(*command, "--budget", "0.002", code=3)
    assert (job["spent"], "create_model" in tinker.routes) == (0, False)
    assert "$0.0032 for training" in job["reason"]
    assert_whole(project.json("resume", job["job"], "--budget", "0.004"), tinker)


def test_what_does_not_fit_the_context_is_left_out_and_counted(project, tinker, command):
    long = {"messages": [{"role": "user", "content": "q" * 200}, {"role": "assistant", "content": "a"}]}
    command[1].write_text(command[1].read_text() + json.dumps(long))
    tinker.context = 100
    report = project.json(*command)
    assert (report["replies"], report["too_long"]) == (12, 1)


def test_a_model_that_the_server_lacks_is_named(project, tinker, command):
    job = project.json(*command, "--model", "other", "--budget", "none", code=3)
    assert job["reason"] == f"Tinker cannot train other. Choose one of: {tinker.model}"


def test_a_file_as_people_save_it_reads_like_a_clean_one(command):
    clean, lines = read_examples(command[1]), command[1].read_text().splitlines()
    as_a_list = json.dumps([json.loads(line) for line in lines], indent=2)
    for content in ("\r\n\r\n".join(lines).encode("utf-16"), as_a_list.encode("utf-8-sig")):
        command[1].write_bytes(content)
        assert read_examples(command[1]) == clean


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "is empty"),
        ("\n{", "data.jsonl, line 2: this is not valid JSON"),
        ('{"messages": [{"role": "user", "content": "Hello?"}]}', "data.jsonl, line 1: it has no reply"),
        (
            '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "text": "Hi"}]}',
            "2 has no `content`",
        ),
        ('{"messages": [{"role": "robot"}]}', "messages.0.role"),
        ("[" * 100_000, "data.jsonl, line 1: values are nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_line(project, tinker, command, content, said):
    command[1].write_text(content)
    assert said in project.json(*command, code=2)["error"]
    assert not tinker.routes
