"""These queries show jobs as people see them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field, computed_field
from sqlalchemy import ColumnElement, bindparam, case, func, select

from machine_core.models.registry import is_placeholder
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.faults import ReasonCode
from machine_core.records.money import Nanos, format_money, to_dollars
from machine_core.records.savings import Saving
from machine_core.stats.order import Order
from machine_workers.store.database import tables
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, by_id
from machine_workers.store.database.states import IN_FLIGHT, JobStatus, tasks_of
from machine_workers.store.database.tables import candidates, jobs, runs, tasks
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.runs import scores
from machine_workers.store.runs.copies import plan_of
from machine_workers.store.scheduling import batch_progress, batches, limit_shares, workers
from machine_workers.store.scheduling.batch_progress import OpenBatch
from machine_workers.store.scheduling.jobs import JOB_ROWS, spec_of
from machine_workers.store.scheduling.workers import WorkerInfo
from machine_workers.store.team import events, rate_limits
from machine_workers.store.team.rate_limits import LimitInForce

_COUNTS, _BELOW = ("planned", "finished", "errors"), jobs.alias("below")
_SUMS = (
    select(jobs.c.id, *(func.sum(_BELOW.c[name]).label(name) for name in _COUNTS))
    .add_columns(func.sum(case((_BELOW.c.status == "done", 0), else_=_BELOW.c.withheld)).label("withheld"))
    .join_from(jobs, _BELOW, (_BELOW.c.root == jobs.c.root) & _BELOW.c.lineage.startswith(jobs.c.lineage))
    .where(jobs.c.id.in_(bindparam("ids", expanding=True)))
    .group_by(jobs.c.id)
)
_IN_FLIGHT = select(tasks.c.job).where(tasks.c.state.in_(IN_FLIGHT))
_IN_FLIGHT_BY_JOB = _IN_FLIGHT.add_columns(func.count().label("tasks")).group_by(tasks.c.job)
# A long job has thousands of children that have ended, and of those only the sums are read.
_OPEN_RELATIVES = JOB_ROWS.where(
    jobs.c.root.in_(bindparam("roots", expanding=True)), (jobs.c.status == "running") | jobs.c.id.in_(_IN_FLIGHT)
)

_MOST_CELLS, _MOST_CASES, _MOST_TRIALS = 1_000, 200, 40
_LONG_SILENCE = 30


class Job(Record):
    """Counts include its children's. Money is in nanodollars unless it says `usd`."""

    job: str
    kind: str
    status: JobStatus
    reason: str | None = Field(description="Why it is paused, cancelled or failed.")
    reason_code: ReasonCode | None = Field(None, description="The same, for a program to act on.")
    warning: str | None = Field(None, description="What will go wrong unless someone acts, if it is running.")
    waiting: str | None = Field(description="What is holding it back, if it is running.")
    batches: list[OpenBatch] = Field(default_factory=list, description="Those at providers, even if it is paused.")
    stage: str | None = Field(None, description="The key of its oldest running child.")
    headline: str | None = Field(None, description="Its latest step of training, or its latest look.")
    project: str
    machine: str
    version: str
    member: str
    parent: str | None
    key: str | None
    label: str | None = None
    model: str | None = Field(None, description="A suite's, or else the one that the job's options name.")
    score: float | None = Field(None, description="The mean of a suite that has ended, unless echo made it.")
    planned: int
    withheld: int = Field(0, description="Further trials, which run only if it does not stop early.")
    finished: int
    errors: int
    in_flight: int
    concurrency: int
    priority: int = Field(0, description="Higher goes first: low is -1, high 1, and a single run 2.")
    spent: Nanos
    unpriced: bool = Field(False, description="One of its models has no price, so `spent` may fall short.")
    saved: dict[Saving, Nanos] = Field(default_factory=dict, description="What it did not have to pay, and why.")
    reserved: Nanos
    budget: Nanos | None
    created_at: float
    ended_at: float | None
    seconds_left: float | None
    seconds_worked: float | None = Field(None, description="Without the time that it stood still.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def spent_usd(self) -> float:
        return to_dollars(self.spent)

    @property
    def at_rest(self) -> bool:
        """Nothing more will happen to it unless someone acts."""
        return self.status != "running" and not self.in_flight


def find_row(tx: Transaction, typed_id: str) -> AnyRow:
    return by_id(tx, JOB_ROWS, jobs, typed_id)


def no_suite(job: str, kind: str) -> MachineError:
    return MachineError(f"Job {job} is a {kind}. Name a suite; for its own: machine status {job}")


def get(tx: Transaction, typed_id: str) -> Job:
    return _describe(tx, [find_row(tx, typed_id)])[0]


def find(tx: Transaction, offset: int, limit: int, *, parent: str | None = None, **wanted: str | None) -> Page[Job]:
    """List the jobs that people submitted, or the children of one, newest first."""
    conditions = (jobs.c[name] == value for name, value in wanted.items() if value)
    return _page(tx, offset, limit, jobs.c.parent == parent, *conditions)


def done_with_errors(tx: Transaction, offset: int, limit: int, machine: str = "") -> Page[Job]:
    """The newest comes first. The errors may be a child's."""
    with_errors = jobs.c.id.in_(select(jobs.c.root).where(jobs.c.errors > 0).correlate(None))
    return _page(tx, offset, limit, with_errors, jobs.c.status == "done", *[jobs.c.machine == machine] * bool(machine))


def _page(tx: Transaction, offset: int, limit: int, *wanted: ColumnElement[bool]) -> Page[Job]:
    rows = tx.all(
        JOB_ROWS.where(*wanted).order_by(jobs.c.created_at.desc(), jobs.c.key).offset(offset).limit(limit + 1)
    )
    return Page(items=_describe(tx, rows[:limit]), next=offset + limit if len(rows) > limit else None)


def in_flight_by_job(tx: Transaction) -> Counter[str]:
    return Counter({row.job: row.tasks for row in tx.all(_IN_FLIGHT_BY_JOB)})


def _describe(tx: Transaction, rows: Sequence[AnyRow]) -> list[Job]:
    # Counts and money are read after the tasks in flight, so they are final for a job that shows as at rest.
    in_flight = in_flight_by_job(tx)
    trees: dict[str, list[AnyRow]] = {row.root: [] for row in rows}
    for relative in tx.all(_OPEN_RELATIVES, roots=list(trees)):
        trees[relative.root].append(relative)
    sums = _sums(tx, rows)
    books = accounts.load(tx, {scope for row in rows for scope in _scopes(row, trees[row.root])})
    alive, limits = workers.alive(tx), rate_limits.in_force(tx)
    reports = scores.reports(tx, ended) if (ended := [row.id for row in rows if row.status == "done"]) else {}
    with_batches = [row.root for row in rows if books[accounts.job_scope(row.id)].in_batches]
    open_batches = batches.open_in(tx, with_batches) if with_batches else ()

    def describe(row: AnyRow, account: Account) -> Job:
        tree = [job for job in trees[row.root] if row.id in job.lineage]
        running = [job for job in tree if job.status == "running" and job.queue]
        payer = books.get(accounts.scopes_above(row.member, row.lineage)[0], account)
        own_batches = [OpenBatch.in_row(one) for one in open_batches if one.root == row.root and account.in_batches]
        waiting = next(filter(None, (_hindrance(tx, job, payer, alive, limits) for job in running)), None)
        if not waiting and any(job.batched for job in running):
            above = [books[scope] for scope in accounts.scopes_above(row.member, row.lineage)]
            waiting = batch_progress.why_it_waits(tx, row.root, own_batches, above)
        stages = [(job.created_at, job.key) for job in tree if job.parent == row.id and job.status == "running"]
        routing, report = Routing.model_validate_json(row.routing), reports.get(row.id)
        is_of_several = row.kind == "matrix" or row.parent
        return Job(
            model=report.model if report else None if is_of_several else routing.chosen_model,
            score=report.mean if report and not is_placeholder(report.harness) else None,
            **{**row._mapping, **sums[row.id], "reason_code": None if row.status == "running" else row.reason_code},
            warning=_warning(row, running, in_flight, books) if running else None,
            job=row.id,
            waiting=waiting,
            batches=own_batches,
            stage=min(stages)[1] if stages else None,
            in_flight=sum(in_flight[job.id] for job in tree),
            spent=account.spent,
            saved=account.savings,
            unpriced=routing.lacks_a_price,
            reserved=account.reserved,
            budget=account.limit_total,
            seconds_left=max(filter(None, (_seconds_left(job, tx.now) for job in running)), default=None),
            seconds_worked=_seconds_worked(row, tx.now),
        )

    return [describe(row, books[accounts.job_scope(row.id)]) for row in rows]


def _sums(tx: Transaction, rows: Sequence[AnyRow]) -> dict[str, dict[str, int]]:
    sums = tx.all(_SUMS, ids=[row.id for row in rows])
    return {row.id: {name: int(getattr(row, name)) for name in (*_COUNTS, "withheld")} for row in sums}


def _scopes(row: AnyRow, tree: list[AnyRow]) -> list[str]:
    """List its own account and, if it is running, those that a forecast reads."""
    if row.status != "running":
        return [accounts.job_scope(row.id)]
    below = (accounts.job_scope(job.id) for job in tree if job.status == "running")
    return [*accounts.scopes_above(row.member, row.lineage), *below]


def _warning(row: AnyRow, running: list[AnyRow], in_flight: Counter[str], books: dict[str, Account]) -> str | None:
    above = [books[scope] for scope in accounts.scopes_above(row.member, row.lineage) if scope in books]
    needed = 0
    for job in running:
        if job.finished and (own := books.get(accounts.job_scope(job.id))):
            # As if those under way were done, so that the budget is never said to be short when it is not.
            begun = job.finished + job.errors + job.batched + in_flight[job.id]
            unpaid = plan.reused if (plan := plan_of(job)) else 0
            needed += own.spent * max(job.planned - unpaid - begun, 0) // begun
    warnings = [
        f"At this rate the rest costs about {format_money(needed)}, and {account.owner}'s budget has "
        f"{format_money(max(account.unspent, 0))} left, so the job will pause before its end."
        for account in above
        if account.unspent is not None and needed > max(account.unspent, 0)
    ]
    overruns = (account.explain_overrun() for account in above if account.overrun)
    return " ".join(filter(None, [*warnings[:1], *overruns, row.caution])) or None


def _hindrance(
    tx: Transaction, job: AnyRow, payer: Account, alive: list[WorkerInfo], limits: dict[str, LimitInForce]
) -> str | None:
    now = tx.now
    if not workers.slots_for(job.runner, alive)[job.queue]:
        return f"no worker serves the {job.queue} queue; start one with `machine worker --queues {job.queue}`"
    if unplaced := workers.why_none_fits(job, alive):
        return unplaced
    if job.pausing:
        return "the budget is spent; trials under way are ending"
    if job.outage_model:
        lasted = f"{job.outage_model} has been failing for {now - job.outage_since:.0f} s"
        return f"{lasted}, and is tried with one call at a time until it is back ({job.outage_cause})"
    if job.not_before > now:
        return f"the provider asked us to wait {job.not_before - now:.0f} s more"
    calls_wait = limit_shares.why_calls_wait(job, alive, limits)
    return calls_wait or _silence(tx, job, payer) or payer.why_calls_wait(now) or job.held_back or None


def _silence(tx: Transaction, job: AnyRow, payer: Account) -> str | None:
    """A budget that hanging calls have filled is not what the job waits for."""
    if (
        not (payer.reserved - payer.in_batches and job.planned)
        or (seconds := tx.now - events.last_heard(tx, job.root)) < _LONG_SILENCE
    ):
        return None
    return f"its calls are in flight, and the model has answered none for {seconds:.0f} s"


def _seconds_left(job: AnyRow, now: float) -> float | None:
    ended = job.finished + job.errors
    lately = ended - job.ended_before_resume
    is_steady = lately > 0 and not (job.batched or job.withheld)
    return (now - job.resumed_at) / lately * (job.planned - ended) if is_steady else None


def _seconds_worked(job: AnyRow, now: float) -> float | None:
    return None if job.worked is None else job.worked + (now - job.resumed_at if job.status == "running" else 0)


def ancestors(tx: Transaction, job: AnyRow) -> list[AnyRow]:
    """List them from the root down."""
    above = job.lineage.split()[:-1]
    rows = tx.all(select(*jobs.c["id", "kind", "key"]).where(jobs.c.id.in_(above)))
    return sorted(rows, key=lambda row: above.index(row.id))


def waves(tx: Transaction, job: AnyRow) -> dict[str, int]:
    """Give the stage in which each of its children was made, counting from 1."""
    children = select(*jobs.c["id", "wave"]).where(jobs.c.root == job.root, jobs.c.parent == job.id)
    return {row.id: row.wave for row in tx.all(children)}


def candidates_of(tx: Transaction, job: AnyRow) -> list[str]:
    """A candidate has the id of the job that entered it."""
    entered = select(candidates.c.id).join_from(candidates, jobs, jobs.c.id == candidates.c.id)
    return list(tx.run(entered.where(jobs.c.root == job.root, jobs.c.lineage.contains(job.id))).scalars())


class Cell(NamedTuple):
    state: str
    case_id: str | None
    trial: int
    run: str | None = None
    score: float | None = None


@dataclass(frozen=True)
class Grid:
    """This is a window on a job's tasks. Cases and trials count from 0."""

    all_cases: int
    all_trials: int
    cases: range
    trials: range
    rows: list[list[Cell]]

    @property
    def window(self) -> tuple[int, int]:
        return _window(self.all_trials)


def _window(all_trials: int) -> tuple[int, int]:
    trials = min(all_trials, _MOST_TRIALS)
    return min(_MOST_CASES, _MOST_CELLS // trials), trials


def grid(tx: Transaction, job: AnyRow, first_case: int, first_trial: int) -> Grid | None:
    """This gives None for a job that fans out no tasks, or whose tasks have been pruned."""
    is_pruned = job.finished and not tx.first(select(tasks.c.id).where(tasks_of(job.id)).limit(1))
    if is_pruned or not (fan_out := job.planned and spec_of(tx, job.id).fan_out):
        return None
    size = fan_out.size // fan_out.trials
    most_cases, most_trials = _window(fan_out.trials)
    cases, trials = range(size)[first_case:][:most_cases], range(fan_out.trials)[first_trial:][:most_trials]
    order = Order(size, job.seed)
    positions = {(at, trial): trial * size + order.place_of(at) for trial in trials for at in cases}
    query = (
        select(tasks.c.position, *tasks.c["state", "case_id", "trial", "run"], runs.c.score)
        .outerjoin_from(tasks, runs, runs.c.id == tasks.c.run)
        .where(tasks_of(job.id), tasks.c.position.in_(positions.values()))
    )
    listed = {position: Cell(*rest) for position, *rest in tx.all(query)}
    in_view = (tables.cases.c.case_set == (fan_out.cases and fan_out.cases.hash)) & tables.cases.c.position.in_(cases)
    ids = {row.position: row.id for row in tx.all(select(*tables.cases.c["position", "id"]).where(in_view))}

    def cell(case: int, trial: int) -> Cell:
        position = positions[case, trial]
        return listed.get(position) or Cell(
            "pending" if position < job.planned else "withheld", ids.get(case), trial + 1
        )

    return Grid(
        size, fan_out.trials, cases, trials, [[cell(case, trial) for trial in trials] for case in cases if trials]
    )
