"""Nothing is lost and nothing is overspent, whatever dies. `make chaos` runs these at full size."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.support.long_runs import outputs, stepping, write_machine
from tests.support.model_server import ModelServer, refuse, say
from tests.support.network import OtherHost
from tests.support.project import CALL_COST, Project, worker_pids
from tests.support.servers import PostgreSQL, Redis
from tests.support.team import Team
from tests.support.waiting import until

BACKTRACKS = '{"slow": check("slow", lambda run: run.input != "m 9" or bool(re.match("(a+)+b", "a" * 99)))}'


def sizes(small, full):
    return pytest.mark.parametrize(
        "size", [small, pytest.param(full, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
    )


def finished(team):
    return team.scalar("SELECT coalesce(sum(finished), 0) FROM jobs")


def tasks_of(team, command, state):
    """Count those of all the processes that one `machine worker` has had."""
    query = (
        "SELECT count(*) FROM tasks JOIN workers ON workers.id = worker WHERE state = :state AND workers.name ~ :name"
    )
    return team.scalar(query, state=state, name=f"^worker-{command.pid}[.@]")


def calls_held_by(team, command):
    """A trial of these machines has at most one call in flight."""
    return tasks_of(team, command, "running")


def signal_all(pids, how):
    for pid in pids:
        os.kill(pid, how)


def assert_whole(team, model, trials, most_estimates):
    """Every trial has one result, and the ledger covers the model server's bill with only estimates to spare."""
    once_each = "SELECT count(*), count(DISTINCT (job, case_id, summary::json ->> 'trial')) FROM runs WHERE passed"
    assert tuple(team.sql(once_each)[0]) == (trials, trials)
    assert team.scalar("SELECT count(*) FROM runs") == team.scalar("SELECT count(*) FROM scorecards") == trials
    until(lambda: not model.in_flight)
    assert team.scalar("SELECT count(*) FROM reservations") == team.scalar("SELECT sum(reserved) FROM accounts") == 0

    billed = len(model.billed) * CALL_COST
    total = team.scalar("SELECT sum(amount) FROM ledger")
    charged = team.scalar("SELECT sum(amount) FROM ledger WHERE kind = 'charge'")
    estimates = team.project.json("ledger", "--estimates")
    assert charged <= billed <= total
    assert total - charged == round(sum(entry["amount_usd"] for entry in estimates) * 1e9)
    assert len(estimates) <= most_estimates
    assert team.scalar("SELECT spent FROM accounts WHERE scope = 'team'") == total
    print(f"{trials} trials, {len(model.billed)} calls billed: ${billed / 1e9}. Ledger ${int(total) / 1e9}, ", end="")
    print(f"with {len(estimates)} estimates for {most_estimates} calls in flight at the faults.")


@sizes({"trials": 600, "slots": 8, "kills": 1}, {"trials": 20_000, "slots": 64, "kills": 3})
@pytest.mark.thorough
def test_three_members_finish_through_every_fault(project, model, redis, size):
    def make_progress():
        before = finished(team)
        until(lambda: finished(team) >= before + size["trials"] // 25)

    def strike(worker, pids, how):
        """With the writers' lock held, so that what it holds cannot change while we count."""
        until(lambda: calls_held_by(team, worker))
        with team.database.write():
            struck = [psutil.Process(pid) for pid in (worker_pids(worker) if worker.pid in pids else pids)]
            signal_all(pids, how)
            if how == signal.SIGKILL:
                until(lambda: not any(one.is_running() and one.status() != "zombie" for one in struck))
            return calls_held_by(team, worker)

    with ExitStack() as stack:
        postgres = stack.enter_context(closing(PostgreSQL()))
        team = stack.enter_context(closing(Team(project, postgres.new_database(), redis, MACHINE_LEASE_SECONDS="6")))
        options = "--slots", size["slots"], "--processes", 2
        workers = team.start_workers(3, *options)
        project.machine(cases=size["trials"] // 20, settings="max_output_tokens=100")
        model.latency = 0.5
        members = [team.member(name) for name in ("ada", "ben", "cy")]
        submit = ["suite", "m", "--detach", "--budget", 100, "--trials"]
        jobs = [
            project.json(*submit, trials, **member)["job"] for trials, member in zip((7, 7, 6), members, strict=True)
        ]

        in_flight_at_faults = 0
        for _ in range(size["kills"]):
            make_progress()
            in_flight_at_faults += strike(workers[1], [worker_pids(workers[1]).pop()], signal.SIGKILL)
            killed = workers.pop(0)
            in_flight_at_faults += strike(killed, [killed.pid], signal.SIGKILL)
            workers.append(team.host.spawn("worker", *options))

        make_progress()
        frozen = workers[0]
        until(lambda: len(worker_pids(frozen) & {worker.pid for worker in team.workers()}) == 2)
        in_flight_at_faults += strike(frozen, stopped := worker_pids(frozen), signal.SIGSTOP)
        until(lambda: not calls_held_by(team, frozen))
        signal_all(stopped, signal.SIGCONT)

        make_progress()
        redis.close()
        redis.start()

        make_progress()
        postgres.crash()
        postgres.start()
        team.database.close()

        make_progress()
        team.api.kill()
        team.start_api()
        assert finished(team) < size["trials"], "the jobs ended before the last fault"

        model.latency = 0.5 if size["slots"] > 8 else 0.02
        assert [project.json("watch", job)["errors"] for job in jobs] == [0, 0, 0]
        assert_whole(team, model, size["trials"], in_flight_at_faults)
        assert frozen.poll() is None


@sizes({"in_flight": 24, "trials": 150}, {"in_flight": 256, "trials": 2000})
def test_the_providers_own_bill_never_passes_a_limit(project, model, start_team, size):
    """Each call costs all that it reserves, which leaves no slack to hide an overspend in."""
    call = 0.01
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\n[prices."m"]\ninput = 0\noutput = 100')
    model.script = lambda request: say(request.input, usage={"prompt_tokens": 1, "completion_tokens": 100})
    team = start_team()
    team.start_workers(3, "--slots", -(-size["in_flight"] // 3))
    trials = size["trials"]
    limits = {"job": 0.4 * trials * call, "member": 0.5 * trials * call, "team": 1.6 * trials * call}
    members = {name: team.member(name) for name in limits}
    project.json("budget", "set", f"{limits['member']:.2f}", "--member", "member", "--per", "day")
    project.json("budget", "set", f"{limits['team']:.2f}", "--per", "month")

    def start(name, budget):
        project.machine(name, cases=trials, settings="max_output_tokens=100")
        return project.json("suite", name, "--trials", 1, "--budget", budget, "--detach", **members[name])["job"]

    def calls():
        return Counter(request.input.split()[0] for request, _ in model.billed)

    model.latency = 0.3 if size["in_flight"] < 100 else 1.5  # so that calls pile up
    jobs = {"job": start("job", f"{limits['job']:.2f}"), "member": start("member", "none")}
    reasons = {name: project.json("watch", job, code=3)["reason"] for name, job in jobs.items()}
    jobs["team"] = start("team", "none")
    reasons["team"] = project.json("watch", jobs["team"], code=3)["reason"]

    assert calls() == {"job": 0.4 * trials, "member": 0.5 * trials, "team": 0.7 * trials}
    assert model.most_in_flight >= size["in_flight"] // 2
    assert all(f"{name}'s budget" in reason for name, reason in reasons.items())
    print(f"{model.most_in_flight} calls in flight at most; billed {dict(calls())} calls of $0.01 under {limits}.")

    model.latency = 0
    project.json("budget", "set", "none", "--member", "member", "--per", "day")
    project.json("budget", "set", f"{3 * trials * call:.2f}", "--per", "month")
    for name, job in jobs.items():
        assert project.json("resume", job, "--budget", f"{trials * call:.2f}", **members[name])["passed"] == trials
    assert calls() == dict.fromkeys(jobs, trials)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_long_runs_in_sandboxes_outlast_an_outage_and_the_workers_that_die_in_it(project, model, start_team):
    def script(request):
        return refuse(random.choice([502, 503, 504])) if is_down else stepping(steps)(request)

    def make_progress():
        before = len(model.billed)
        until(lambda: len(model.billed) >= before + trials * steps // 6, seconds=300)

    trials, steps, is_down, killed = 60, 30, False, 0
    write_machine(project, trials, steps, settings="max_output_tokens=100")
    model.script, model.latency = script, 0.1
    team = start_team(MACHINE_LEASE_SECONDS="6", MACHINE_FIRST_BACKOFF="0.5")
    workers = team.start_workers(2, "--slots", 12, "--processes", 2)
    job = project.json("suite", "m", "--detach", "--budget", 100)["job"]
    for kills_in_the_outage in (False, True):
        make_progress()
        is_down = True
        until(lambda: "has been failing" in (project.json("status", job)["waiting"] or ""))
        time.sleep(10)
        if not kills_in_the_outage:
            is_down = False
            make_progress()
        killed += calls_held_by(team, workers[0]) + 1
        workers.pop(0).kill()
        workers += team.start_workers(1, "--slots", 12, "--processes", 2)
        is_down = False

    report = project.json("watch", job)
    repeated, failed = len(model.billed) - trials * (steps + 2), len(model.requests) - len(model.billed)
    assert (report["passed"], report["errors"]) == (trials, 0)
    assert len(set(outputs(project, job))) == 1
    assert 0 <= repeated <= killed
    assert_whole(team, model, trials, killed + failed)
    print(f"{failed} calls failed in two outages, and {repeated} were repeated after two kills.")


@sizes({"lease": 3, "leases": 3}, {"lease": 10, "leases": 6})
@pytest.mark.thorough
def test_a_trial_of_several_leases_runs_and_is_billed_once(project, model, start_team, size):
    project.machine(cases=1)
    model.latency = size["lease"] * size["leases"]
    team = start_team(MACHINE_LEASE_SECONDS=str(size["lease"]))
    team.start_workers(1)
    assert project.json("suite", "m")["passed"] == len(model.requests) == 1
    assert_whole(team, model, trials=1, most_estimates=0)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_with_every_default_a_check_that_seizes_its_worker_leaves_one_run_ungraded(project, model, start_team):
    project.machine(code="import re", evaluator=BACKTRACKS, cases=200)
    team = start_team()
    (worker,) = team.start_workers(1)
    report = project.json("suite", "m", code=3)
    assert (report["passed"], report["errors"], worker.poll()) == (199, 1, None)
    assert "slow: The grader ran for more than 60 s" in next(iter(report["error_causes"]))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_an_embedded_job_finishes_whichever_of_its_processes_are_killed(project, model):
    def make_progress():
        before = len(model.billed)
        until(lambda: len(model.billed) >= before + trials // 10 and len(worker_pids(command)) == 3)

    trials, options = 6000, ("--processes", 3, "--budget", 100)
    project.machine(cases=trials, settings="max_output_tokens=100")
    model.latency = 0.1
    command = project.spawn("suite", "m", *options)
    for kills_supervisor in (False, True):
        for _ in range(2):
            make_progress()
            os.kill(worker_pids(command).pop(), signal.SIGKILL)
        make_progress()
        supervisor, *_ = tree = psutil.Process(command.pid).children(recursive=True)
        (supervisor if kills_supervisor else command).kill()
        command.wait(60)
        until(lambda tree=tree: not any(one.is_running() and one.status() != "zombie" for one in tree), seconds=10)
        (job,) = project.json("jobs", "--status", "paused")
        command = project.spawn("resume", job["job"], *options)
    assert command.wait(600) == 0

    report, estimates = project.json("watch", job["job"]), project.json("ledger", "--estimates")
    assert (report["passed"], report["reserved"]) == (trials, 0)
    assert len(model.billed) * CALL_COST <= report["spent"]
    assert len(model.billed) - trials <= 4 * 22 + 2 * 64 >= len(estimates)  # So many were in flight at the kills.
    print(f"{trials} trials, {len(model.billed)} calls billed, and {len(estimates)} estimates after six kills.")


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="making a network namespace takes root")
@sizes({"trials": 200, "slots": 4, "cut": 0}, {"trials": 4000, "slots": 32, "cut": 30})
@pytest.mark.thorough
def test_a_worker_on_another_host_does_its_share_and_outlasts_a_cut_link(tmp_path, wheel, size):
    def done_there():
        return tasks_of(team, remote, "done")

    with ExitStack() as stack:
        other = stack.enter_context(closing(OtherHost()))
        model = stack.enter_context(ModelServer(other.our_address))
        postgres, redis = (stack.enter_context(closing(server([other.our_address]))) for server in (PostgreSQL, Redis))
        project = stack.enter_context(closing(Project(tmp_path / "project", model.url)))
        settings = {"MACHINE_LEASE_SECONDS": "4", "MACHINE_CALL_TIMEOUT": "10", "MACHINE_FIRST_BACKOFF": "1"}
        team = stack.enter_context(closing(Team(project, postgres.new_database(), redis, **settings)))
        urls = {
            name: url.replace("127.0.0.1", other.our_address) for name, url in team.host.env.items() if "URL" in name
        }
        how = {"prefix": other.prefix(hidden=project.root), "PYTHONPATH": str(wheel), **urls}
        (remote,) = team.start_workers(1, "--slots", size["slots"], **how)
        team.start_workers(1, "--slots", size["slots"])
        project.machine(cases=size["trials"], code="from .helper import VALUE", settings="max_output_tokens=100")
        project.write("machines/m/helper.py", "VALUE = 1")
        model.latency = 0.7

        job = project.json("suite", "m", "--detach", "--budget", "none")["job"]
        until(lambda: done_there() >= size["trials"] // 20)
        with team.database.write():
            other.set_link("down")
            held = calls_held_by(team, remote)
        until(lambda: not calls_held_by(team, remote))
        time.sleep(size["cut"])
        before = done_there()
        other.set_link("up")
        until(lambda: done_there() > before)
        model.latency = 0.7 if size["cut"] else 0.02

        assert project.json("watch", job)["passed"] == size["trials"]
        assert_whole(team, model, size["trials"], held)
        print(f"The other host made {before} runs before the cut and {done_there() - before} after it.")
