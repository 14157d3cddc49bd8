"""Free slots go by priority, then to members in turn and to each one's jobs in turn, as far as limits admit."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from machine_core.records.money import Nanos, format_money
from machine_core.records.text import plural
from machine_workers.store.ledger.accounts import Account, tightest_of
from machine_workers.store.scheduling import limit_shares, pacing
from machine_workers.store.scheduling.limit_shares import LimitShare

# By queue, and by worker and queue.
FreeSlots = Mapping[Any, int]


@dataclass
class ScheduledJob:
    """The dispatcher sees a job as this. `share_out` fills in what it is granted."""

    id: str
    root: str
    member: str
    queue: str
    scopes: list[str]
    task_cost: Nanos  # Each task in flight counts for so much. It is a guess, so it holds back no other job.
    concurrency: int
    in_flight: int
    waiting: int
    turn: int
    priority: int = 0
    room: int | None = None  # The embedded worker that asks may take so many more of its tasks.
    unproven: str | None = None  # This model has yet to show that it keeps to its output cap.
    head_start: int = 0  # how many of its tasks go ahead of the turns, and of rate limits' shares
    limits: Sequence[LimitShare] = ()
    workers: Sequence[str] | None = None  # those that it may run on, unless any will do
    placed: list[str] = field(default_factory=list)  # then the worker for each task granted
    granted: int = 0
    held_back: str | None = None


def share_out(
    jobs: list[ScheduledJob], free: FreeSlots, accounts: Mapping[str, Account], now: float, most: int | None = None
) -> None:
    """`jobs` includes those that may start nothing, since what they have in flight counts against their limits."""
    admission = _Admission(jobs, free, accounts, now, most)
    turns = count(max((job.turn for job in jobs), default=0) + 1)
    for priority in sorted({job.priority for job in jobs}, reverse=True):
        equals = [job for job in jobs if job.priority == priority]
        _take_turns(equals, turns, lambda job: job.granted < job.head_start and admission.admit(job))
        _take_turns(equals, turns, admission.admit)


def _take_turns(jobs: list[ScheduledJob], turns: Iterator[int], admit: Callable[[ScheduledJob], bool]) -> None:
    members = deque(_by_member(jobs))
    while members:
        own = members.popleft()
        while own and not admit(own[0]):
            own.popleft()
        if own:
            own[0].turn = next(turns)
            own.rotate(-1)
            members.append(own)


def _by_member(jobs: Iterable[ScheduledJob]) -> list[deque[ScheduledJob]]:
    """Whoever was served longest ago comes first."""
    lines: dict[str, deque[ScheduledJob]] = {}
    for job in sorted(jobs, key=lambda job: job.turn):
        lines.setdefault(job.member, deque()).append(job)
    return sorted(lines.values(), key=lambda line: line[-1].turn)


class _Admission:
    def __init__(
        self, jobs: list[ScheduledJob], free: FreeSlots, accounts: Mapping[str, Account], now: float, most: int | None
    ) -> None:
        self._left = math.inf if most is None else most
        self._free = Counter(free)
        self._accounts = accounts
        self._now = now
        self._in_tree: Counter[str] = Counter()
        self._likely_cost: Counter[str] = Counter()
        for job in jobs:
            self._count(job, job.in_flight)

    def _count(self, job: ScheduledJob, tasks: int) -> None:
        self._in_tree[job.root] += tasks
        for share in job.limits:
            share.tasks += tasks
        self._likely_cost[job.root] += tasks * job.task_cost

    def admit(self, job: ScheduledJob) -> bool:
        if job.granted >= job.waiting or self._in_tree[job.root] >= job.concurrency:
            return False
        worker = max(job.workers or (), key=lambda worker: self._free[worker, job.queue], default=None)
        if self._free[job.queue] <= 0 or (job.workers is not None and self._free[worker, job.queue] <= 0):
            job.held_back = None if self._in_tree[job.root] else f"other jobs fill the {job.queue} queue's slots"
            return False
        if job.granted >= job.head_start and (used := [one for one in job.limits if one.tasks >= one.most_tasks]):
            used[0].is_wanted, job.held_back = True, limit_shares.explain(used[0].limit)
            return False
        if reason := self._want_of_money(job):
            job.held_back = reason
            return False
        if self._left <= 0 or (job.room is not None and job.granted >= job.room):
            return False
        job.granted += 1
        self._left -= 1
        self._free[job.queue] -= 1
        if worker:
            self._free[worker, job.queue] -= 1
            job.placed.append(worker)
        self._count(job, 1)
        return True

    def _want_of_money(self, job: ScheduledJob) -> str | None:
        """One task may always start, and learns from the ledger whether its real call fits."""
        if not job.task_cost or not (running := self._in_tree[job.root]):
            return None
        above = [self._accounts[scope] for scope in job.scopes]
        payer, tightest = above[0], tightest_of(above)
        is_short = tightest is not None and pacing.is_short(payer.spent, tightest.unspent or 0)
        for account in above:
            # While money is plentiful, a few of the job's own calls in line leave no room unused.
            if (is_short or account is not payer) and (reason := account.why_calls_wait(self._now)):
                return reason
            if account.unspent is None:
                continue
            others = account.reserved - payer.reserved
            if self._likely_cost[job.root] + job.task_cost + others > account.unspent:
                at_a_time = f"running {plural(running, 'trial')} at a time"
                if job.unproven:
                    return f"{at_a_time} until {job.unproven} has answered, and shown that it keeps to its output cap"
                return f"{at_a_time}, since each may cost {format_money(job.task_cost)} of {account.what_is_left}"
        return None
