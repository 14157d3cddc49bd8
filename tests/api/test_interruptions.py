"""An embedded suite that is killed, interrupted or cancelled."""

import json
import signal

from tests.support.waiting import until


def test_after_kill_9_resume_finishes_the_suite_and_repeats_no_finished_trial(project, model):
    project.machine(cases=60)
    answered = []

    def answer_twenty(request):
        answered.append(request.input)
        if len(answered) == 20:
            model.open.clear()
        return request.input

    model.script = answer_twenty
    suite = project.spawn("suite", "m", "--concurrency", 4)
    until(lambda: not model.open.is_set() and len(model.requests) - len(answered) == 4)
    finished, in_flight = set(answered), {request.input for request in model.requests} - set(answered)
    suite.kill()
    suite.wait()
    model.script = lambda request: request.input
    model.open.set()

    (job,) = project.json("jobs")
    assert (job["status"], job["finished"], job["reserved"]) == ("paused", len(finished), 0)
    before = len(model.requests)
    assert project.json("resume", job["job"])["passed"] == 60
    again = [request.input for request in model.requests[before:]]
    assert len(again) == 60 - len(finished)
    assert not finished & set(again)
    assert len(project.json("ledger", "--estimates")) == len(in_flight) == 4


def test_ctrl_c_keeps_the_replies_in_flight_and_says_how_to_go_on(project, model):
    project.machine(cases=10)
    model.open.clear()
    suite = project.spawn("suite", "m", "--concurrency", 3, "--json")
    until(lambda: model.in_flight == 3)
    suite.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in suite.err.read_text())
    model.open.set()

    assert suite.wait(60) == 3
    report = json.loads(suite.out.read_text())
    assert (report["status"], report["graded"]) == ("paused", 3)
    assert f"machine resume {report['job']}" in suite.err.read_text()
    assert project.json("resume", report["job"])["graded"] == len(model.requests) == 10


def test_an_embedded_suite_can_be_cancelled_from_another_terminal_and_takes_only_its_own_job(project, model):
    project.machine(cases=10)
    project.machine("other")
    model.open.clear()
    suite = project.spawn("suite", "m", "--concurrency", 2)
    until(lambda: model.in_flight == 2)
    job = project.json("jobs")[0]["job"]
    assert project.json("suite", "other", "--harness", "echo")["graded"] == 4
    assert project.json("cancel", job)["status"] == "cancelled"
    model.open.set()
    assert suite.wait(60) == 3
    assert len(model.requests) == 2
