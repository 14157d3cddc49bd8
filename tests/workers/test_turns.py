from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling.fair_share import ScheduledJob, share_out


def job(name, member, **changes):
    usual = {"queue": "model", "task_cost": 0, "concurrency": 1000, "in_flight": 0, "waiting": 1000, "turn": 0}
    return ScheduledJob(id=name, root=name, member=member, scopes=["team"], **usual | changes)


def granted(jobs, slots, team=None):
    for one in jobs:
        one.granted, one.held_back = 0, None
    share_out(jobs, {"model": slots}, {"team": team or Account("team")}, now=100)
    return [one.granted for one in jobs]


def test_members_share_alike_however_many_jobs_each_has():
    assert granted([job("a", "ada"), job("b", "ada"), job("c", "ada"), job("d", "ben")], 12) == [2, 2, 2, 6]


def test_single_slots_go_round_too():
    jobs = [job("a", "ada"), job("b", "ada"), job("c", "ben")]
    assert ["abc"[granted(jobs, 1).index(1)] for _ in range(8)] == list("acbcacbc")


def test_what_one_job_cannot_use_goes_to_the_others():
    jobs = [job("a", "ada", waiting=1), job("b", "ben", concurrency=3, in_flight=1), job("c", "cy")]
    assert granted(jobs, 10) == [1, 2, 7]


def test_a_budget_admits_half_of_itself_and_says_so():
    paid, free = job("a", "ada", task_cost=10, in_flight=2), job("b", "ben", waiting=20)
    assert granted([paid, free], 100, Account("team", limit_total=100)) == [3, 20]
    assert paid.held_back.startswith("running 5 trials at a time")
    assert ("the team's budget" in paid.held_back, free.held_back) == (True, None)


def test_trials_under_way_come_before_new_ones():
    assert granted([job("a", "ada", task_cost=1)], 10, Account("team", limit_total=100, contended_until=101)) == [0]


def test_cheap_jobs_cannot_starve_a_dear_one():
    dear, cheap = job("a", "ada", task_cost=60), job("b", "ben", task_cost=1, in_flight=5, turn=9)
    assert granted([dear, cheap], 10, Account("team", limit_total=100)) == [0, 0]
    cheap.in_flight = 0
    assert granted([dear, cheap], 10, Account("team", limit_total=100)) == [1, 0]
