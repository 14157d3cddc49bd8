from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling.fair_share import ScheduledJob, share_out


def job(name, member, **changes):
    usual = {"queue": "model", "task_cost": 0, "concurrency": 1000, "in_flight": 0, "waiting": 1000, "turn": 0}
    return ScheduledJob(id=name, root=name, member=member, scopes=[name, "team"], **usual | changes)


def granted(jobs, slots, team=None):
    for one in jobs:
        one.granted, one.held_back = 0, None
    share_out(
        jobs, {"model": slots}, {"team": team or Account("team"), **{one.id: Account(one.id) for one in jobs}}, now=100
    )
    return [one.granted for one in jobs]


def test_members_share_alike_however_many_jobs_each_has():
    assert granted([job("a", "ada"), job("b", "ada"), job("c", "ada"), job("d", "ben")], 12) == [2, 2, 2, 6]


def test_single_slots_go_round_too():
    jobs = [job("a", "ada"), job("b", "ada"), job("c", "ben")]
    assert ["abc"[granted(jobs, 1).index(1)] for _ in range(8)] == list("acbcacbc")


def test_what_one_job_cannot_use_goes_to_the_others():
    jobs = [job("a", "ada", waiting=1), job("b", "ben", concurrency=3, in_flight=1), job("c", "cy")]
    assert granted(jobs, 10) == [1, 2, 7]


def test_a_budget_admits_the_runs_that_it_can_pay_for_and_says_so():
    paid, free = job("a", "ada", task_cost=10, in_flight=2), job("b", "ben", waiting=20)
    assert granted([paid, free], 100, Account("team", limit_total=100)) == [8, 20]
    assert paid.held_back.startswith("running 10 trials at a time")
    assert ("the team's budget" in paid.held_back, free.held_back) == (True, None)


def test_a_job_s_guess_is_not_held_against_another_but_its_reservations_are():
    dear, cheap = job("a", "ada", task_cost=90, in_flight=1), job("b", "ben", task_cost=1, turn=9)
    assert granted([dear, cheap], 500, Account("team", limit_total=100)) == [0, 100]
    assert granted([dear, cheap], 500, Account("team", limit_total=100, reserved=30)) == [0, 70]


def test_while_a_call_waits_for_room_each_job_runs_only_one_trial():
    team = Account("team", limit_total=100)
    team.make_wait("a call waits", now=100)
    jobs = [job("a", "ada", task_cost=1, in_flight=3), job("b", "ben", task_cost=1)]
    assert (granted(jobs, 10, team), jobs[0].held_back) == ([0, 1], "a call waits")


def test_a_job_that_gets_no_slot_says_so():
    jobs = [job("a", "ada", in_flight=4), job("b", "ben")]
    assert granted(jobs, 0) == [0, 0]
    assert [one.held_back for one in jobs] == [None, "other jobs fill the model queue's slots"]
