"""Tinker bills work once it accepts it, so slow work is waited for. The real SDK runs here, under a clock of ours."""

import json
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from machine_api.operations.train import Finetune
from machine_core.models.providers.tinker import session
from machine_workers.runtime import meter, worker
from tests.support.waiting import until

LEAP = 250  # Three of these outlast MACHINE_CALL_TIMEOUT, and four MACHINE_TASK_TIMEOUT.


class Clock:
    """It is read by whoever may give up on a request: its caller, and the worker's watch for tasks that hang."""

    def __init__(self, monkeypatch):
        self._ahead, self._reads = 0, Counter()
        monkeypatch.setattr(session, "_POLL_SECONDS", 0.002)
        monkeypatch.setattr(worker, "WATCH_SECONDS", 0.005)
        for module in (session, meter, worker):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda module=module: self._read(module)))

    def _read(self, module):
        self._reads[module] += 1
        return time.monotonic() + self._ahead

    def leap(self, seconds=LEAP):
        """Return once both have had time to act on it. One that has given up reads the clock no more."""
        self._ahead += seconds
        for module in (session, worker):
            enough, limit = self._reads[module] + 4, time.monotonic() + 1
            while self._reads[module] < enough and time.monotonic() < limit:
                time.sleep(0.002)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def finetune(project, tinker):
    said = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    file = project.write("data.jsonl", json.dumps({"messages": said}))
    return ["finetune", file, "--model", tinker.model, "--epochs", 1]


@pytest.fixture
def suite(project, tinker):
    project.machine(cases=[{"id": "c", "input": "Hello."}])
    project.write("machines/m/model.json", {"model": tinker.model})
    return ["suite", "m"]


def keep_pending(tinker, clock, slow_route, polls=5):
    """Give the statuses that are still to come."""
    statuses = [408] * polls

    def delay(route):
        if route == slow_route and statuses:
            clock.leap()
            return statuses.pop()
        return None

    tinker.delay = delay
    return statuses


@pytest.mark.parametrize("route", ["create_model", "forward_backward", "optim_step", "save_weights_for_sampler"])
def test_a_slow_step_is_waited_for_and_paid_once(project, tinker, finetune, clock, route):
    statuses = keep_pending(tinker, clock, route)
    report = project.json(*finetune)
    assert (statuses, tinker.routes.count(route), tinker.weights[report["checkpoint"]]) == ([], 1, 1)
    assert report["spent"] == tinker.bill


@pytest.mark.parametrize("is_polled_together", [False, True])
def test_a_slow_sample_is_waited_for_and_paid_once(project, tinker, suite, clock, is_polled_together):
    """It outlasts the run's deadline too, which must not cut a call short."""
    tinker.config = {"sample_use_retrieve_futures": is_polled_together}
    statuses = keep_pending(tinker, clock, "asample")
    report = project.json(*suite, MACHINE_RUN_TIMEOUT="0.001")
    assert (statuses, len(tinker.sampled), report["passed"]) == ([], 1, 1)
    assert report["spent"] == tinker.bill


def test_a_step_of_which_nothing_is_heard_is_given_up_though_another_is_pending(project, tinker, finetune, clock):
    def delay(route):
        if route == "forward_backward":
            clock.leap()
        return {"forward_backward": 500, "optim_step": 408}.get(route)

    tinker.delay = delay
    job = project.json(*finetune, code=3)
    assert (job["status"], job["spent"]) == ("paused", tinker.bill)
    assert "600 s (MACHINE_CALL_TIMEOUT)" in job["reason"]


@pytest.mark.parametrize("refused", ["its result", "its update"])
def test_a_402_after_a_step_was_accepted_pauses_the_job_and_the_step_is_charged(project, tinker, finetune, refused):
    if refused == "its result":
        tinker.delay = lambda route: 402 if route == "forward_backward" else None
    else:
        tinker.fault = lambda route: 402 if route == "optim_step" else None
    job = project.json(*finetune, code=3)
    assert (job["reason_code"], len(tinker.batches), job["spent"]) == ("quota", 1, tinker.bill)


def test_a_step_that_stays_pending_can_be_cancelled(project, tinker, finetune, clock):
    reached = threading.Event()
    tinker.delay = lambda route: (reached.set() or clock.leap() or 408) if route == "forward_backward" else None
    with project.client() as client:
        job = client.perform(Finetune(file=finetune[1], model=tinker.model, epochs=1))
        until(reached.is_set)
        client.service.jobs.cancel(job.job)
        job = client.wait(job.job)
    assert (job.status, job.reserved, len(tinker.batches), job.spent) == ("cancelled", 0, 1, tinker.bill)


def test_a_pause_lets_a_sample_end_unless_it_outlasts_the_time_for_a_call(project, tinker, suite, clock):
    """The first is slower than a training step may be once its job is halted. The second never ends."""
    project.write("machines/m/cases.json", ["Hello.", "Hello again."])
    polls = Counter()

    def delay(route):
        polls[sample := len(tinker.sampled)] += 1
        if polls[sample] == 1:
            client.service.jobs.pause(client.service.jobs.find().items[0].job)
            clock.leap(0)
        clock.leap(100)
        return None if (sample, polls[sample]) == (1, 4) else 408

    tinker.delay = delay
    with project.client() as client:
        job = project.json(*suite, "--concurrency", 1, code=3)
        assert (job["status"], job["spent"]) == ("paused", tinker.bill)
        job = project.json("resume", job["job"], code=3)
    assert (job["status"], job["reserved"], len(set(tinker.sampled)), len(tinker.sampled)) == ("paused", 0, 2, 2)
    assert job["spent"] > tinker.bill, "its worst case is charged as an estimate"


def test_a_402_for_one_sample_does_not_drop_another_that_was_accepted(project, tinker, suite):
    project.write("machines/m/cases.json", ["Hello.", "Hello again."])
    statuses = [None]
    tinker.fault = lambda route: (statuses.pop() if statuses else 402) if route == "asample" else None

    def delay(route):
        until(lambda: client.service.jobs.find().items[0].status == "paused")

    tinker.delay = delay
    with project.client() as client:
        job = project.json(*suite, code=3)
    assert (job["reason_code"], len(tinker.sampled), job["spent"]) == ("quota", 1, tinker.bill)
