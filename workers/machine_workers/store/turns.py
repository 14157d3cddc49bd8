"""Who gets the free slots: members in turn, each member's jobs in turn, as far as the budgets admit."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from machine_core.money import Nanos
from machine_workers.store.accounts import Account


@dataclass
class Contender:
    """A job, as the dispatcher sees it. `share_out` fills in what it is granted."""

    id: str
    root: str
    member: str
    queue: str
    scopes: list[str]
    dearest_call: Nanos
    concurrency: int
    in_flight: int
    waiting: int
    turn: int
    granted: int = 0
    brake: str | None = None


def share_out(jobs: list[Contender], free: Mapping[str, int], accounts: Mapping[str, Account], now: float) -> None:
    """`jobs` includes those that may start nothing, since what they have in flight counts against the budgets."""
    admission = _Admission(jobs, free, accounts, now)
    turn = max((job.turn for job in jobs), default=0)
    members = deque(_by_member(jobs))
    while members:
        own = members.popleft()
        while own and not admission.admit(own[0]):
            own.popleft()
        if own:
            own[0].turn = turn = turn + 1
            own.rotate(-1)
            members.append(own)


def _by_member(jobs: Iterable[Contender]) -> list[deque[Contender]]:
    """Whoever was served longest ago comes first."""
    lines: dict[str, deque[Contender]] = {}
    for job in sorted(jobs, key=lambda job: job.turn):
        lines.setdefault(job.member, deque()).append(job)
    return sorted(lines.values(), key=lambda line: line[-1].turn)


class _Admission:
    def __init__(
        self, jobs: list[Contender], free: Mapping[str, int], accounts: Mapping[str, Account], now: float
    ) -> None:
        self._free = Counter(free)
        self._accounts = accounts
        self._closed = {scope for scope, account in accounts.items() if account.contended_until > now}
        self._in_tree: Counter[str] = Counter()
        self._held: Counter[str] = Counter()
        for job in jobs:
            self._count(job, job.in_flight)

    def _count(self, job: Contender, tasks: int) -> None:
        self._in_tree[job.root] += tasks
        for scope in job.scopes:
            self._held[scope] += tasks * job.dearest_call

    def admit(self, job: Contender) -> bool:
        if job.granted >= job.waiting or self._in_tree[job.root] >= job.concurrency or self._free[job.queue] <= 0:
            return False
        if full := self._full_account(job):
            job.brake = f"{full.owner}'s budget admits no more trials at once"
            return False
        job.granted += 1
        self._free[job.queue] -= 1
        self._count(job, 1)
        return True

    def _full_account(self, job: Contender) -> Account | None:
        if not job.dearest_call:
            return None
        above = [self._accounts[scope] for scope in job.scopes]
        for account in above:
            if not account.has_room(job.dearest_call, held=0):
                # Probably out of money. One task goes, to learn from the ledger whether its real call fits.
                return account if self._in_tree[job.root] else None
        for account in above:
            if account.scope in self._closed or not account.has_room(job.dearest_call, self._held[account.scope]):
                self._closed.add(account.scope)  # or cheaper jobs would take the room for ever
                return account
        return None
