"""Free slots go by priority, then to members in turn and to each one's jobs in turn, as far as limits admit."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from machine_core.records.money import Nanos, format_money
from machine_core.records.text import plural
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling import limit_shares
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
    task_cost: Nanos  # what each task in flight holds of the budgets
    concurrency: int
    in_flight: int
    waiting: int
    turn: int
    priority: int = 0
    head_start: int = 0  # how many of its tasks go ahead of the turns, and of rate limits' shares
    limits: Sequence[LimitShare] = ()
    workers: Sequence[str] | None = None  # those that it may run on, unless any will do
    placed: list[str] = field(default_factory=list)  # then the worker for each task granted
    granted: int = 0
    held_back: str | None = None


def likely_task_cost(first_guess: Nanos, spent: Nanos, finished: int, in_flight: int, oldest: int) -> Nanos:
    """Cheap runs end first. So the guess fades only with the tasks that came before the `oldest` still in flight."""
    learned = 2 * spent // (2 * finished + in_flight) if finished else 0  # those under way are about half done
    return first_guess // (1 + min(finished, oldest)) + learned


def share_out(jobs: list[ScheduledJob], free: FreeSlots, accounts: Mapping[str, Account], now: float) -> None:
    """`jobs` includes those that may start nothing, since what they have in flight counts against the budgets."""
    admission = _Admission(jobs, free, accounts, now)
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
    def __init__(self, jobs: list[ScheduledJob], free: FreeSlots, accounts: Mapping[str, Account], now: float) -> None:
        self._free = Counter(free)
        self._accounts = accounts
        self._closed = {scope for scope, account in accounts.items() if account.contended_until > now}
        self._in_tree: Counter[str] = Counter()
        self._held: Counter[str] = Counter()
        for job in jobs:
            self._count(job, job.in_flight)

    def _count(self, job: ScheduledJob, tasks: int) -> None:
        self._in_tree[job.root] += tasks
        for share in job.limits:
            share.tasks += tasks
        for scope in job.scopes:
            self._held[scope] += tasks * job.task_cost

    def admit(self, job: ScheduledJob) -> bool:
        if job.granted >= job.waiting or self._in_tree[job.root] >= job.concurrency or self._free[job.queue] <= 0:
            return False
        worker = max(job.workers or (), key=lambda worker: self._free[worker, job.queue], default=None)
        if job.workers is not None and self._free[worker, job.queue] <= 0:
            return False
        if job.granted >= job.head_start and (used := [one for one in job.limits if one.tasks >= one.most_tasks]):
            used[0].is_wanted, job.held_back = True, limit_shares.explain(used[0].limit.target)
            return False
        if full := self._full_account(job):
            job.held_back = _explain(full, job.task_cost, self._in_tree[job.root])
            return False
        job.granted += 1
        self._free[job.queue] -= 1
        if worker:
            self._free[worker, job.queue] -= 1
            job.placed.append(worker)
        self._count(job, 1)
        return True

    def _full_account(self, job: ScheduledJob) -> Account | None:
        if not job.task_cost:
            return None
        above = [self._accounts[scope] for scope in job.scopes]
        for account in above:
            if not account.has_room(job.task_cost, held=0):
                # Probably out of money. One task goes, to learn from the ledger whether its real call fits.
                return account if self._in_tree[job.root] else None
        for account in above:
            if account.scope in self._closed or not account.has_room(job.task_cost, self._held[account.scope]):
                self._closed.add(account.scope)  # or cheaper jobs would take the room for ever
                return account
        return None


def _explain(full: Account, task_cost: Nanos, running: int) -> str:
    remedy = "An admin can raise it" if full.is_shared else "Raise --budget"
    return (
        f"running {plural(running, 'trial')} at a time, since each may cost {format_money(task_cost)} "
        f"of the {format_money(max(full.unspent or 0, 0))} left in {full.owner}'s budget. {remedy} to run more"
    )
