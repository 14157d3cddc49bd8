"""This module estimates what training a machine would cost, and whether the budget allows it."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from sqlalchemy import select

from machine_core.improve.train.finetune import TrainPlan
from machine_core.improve.train.job import MOST_RUNS, TrainSpec
from machine_core.improve.train.rl.steps import Weights
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.metered import BYTES_PER_TOKEN
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.errors import MachineError
from machine_core.records.faults import PauseJob
from machine_core.records.money import MAX_AMOUNT, Nanos, format_money
from machine_core.records.usage import Usage
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import checkpoints, good_runs
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account, tightest_of
from machine_workers.store.runs import runs

_SHORT_INPUT, _SHORT_REPLY = 50, 200  # tokens


def plan(tx: Transaction, project: str, spec: TrainSpec, routing: Routing, above: Iterable[Account]) -> TrainPlan:
    """Raise `MachineError` for what could not be finished."""
    route = routing.agent(spec.current.model)
    base = checkpoints.trainable_base(tx, route)
    tightest = tightest_of(above)
    require_training_price(route, base, tightest)

    earlier = runs.to_go_by(tx, project, spec.source, route.name)
    typical = earlier or [_short_run(spec)]
    start = None
    if rl := spec.rl:
        start = _weights_of(tx, base if rl.from_base else route.model)
        learned, validating = rl.settings.planned_rollouts(rl.validation)
        rollouts = SuiteSpec(machine=spec.current, cases=rl.validation)
        sampling_cost = _cost([rollouts], typical, routing, times=(learned + validating) / rollouts.planned)
    else:
        new_runs = spec.sampling.planned * fmean(bool(run.passed) for run in typical) if spec.sampling else 0
        wanted = good_runs.GoodRunFilter(project, spec.source, base_model=None if spec.any_model else base)
        learned = round(min(good_runs.count_good_runs(tx, wanted) + new_runs, MOST_RUNS) * spec.hyperparameters.epochs)
        sampling_cost = _cost([spec.sampling] if spec.sampling else [], typical, routing)
    tokens = round(learned * fmean(run.usage.total for run in typical))

    sides = list(spec.gate(spec.current).sides.values())
    training_cost = route.price and route.price.training_cost(tokens)
    planned = TrainPlan(
        base_model=base,
        based_on=len(earlier),
        sampling_cost=sampling_cost,
        training_cost=training_cost and min(training_cost, MAX_AMOUNT),
        gate_cost=_cost(sides, typical, routing),
        start=start,
    )
    # The last call must find room for its worst case, however little it then costs.
    needed = (planned.cost or 0) + max(side.max_call_cost(routing) for side in sides)
    parts = {"sampling": planned.sampling_cost, "training": planned.training_cost, "the gate": planned.gate_cost}
    if shortfall := explain_shortfall(needed, parts, tightest):
        fewer = "--steps, --cases-per-step, --group-size" if spec.rl else "--samples, --epochs"
        raise MachineError(f"{shortfall} Or use fewer {fewer} or --trials.")
    return planned


def plan_for(tx: Transaction, job: JobInfo, spec: TrainSpec) -> TrainPlan:
    return plan(tx, job.project, spec, job.routing, _above(tx, job).values())


def require_budget(tx: Transaction, job: JobInfo, route: Route, base: str, cost: Nanos, gate: Nanos) -> None:
    """Pause a job whose budgets cannot pay for the rest of its training, and then for the gate."""
    tightest = tightest_of(_above(tx, job).values())
    try:
        require_training_price(route, base, tightest)
    except MachineError as error:
        raise PauseJob(str(error), "no_price") from None
    parts = {"training": cost, "the gate": gate}
    if tightest and (shortfall := explain_shortfall(cost + gate, parts, tightest)):
        raise PauseJob(shortfall, tightest.reason_code)


def spent_and_left(tx: Transaction, job: JobInfo) -> tuple[Nanos, Nanos | None]:
    """Give what a job has spent, and what the tightest budget above it has left."""
    above = _above(tx, job)
    tightest = tightest_of(above.values())
    return above[accounts.job_scope(job.id)].spent, tightest.unspent if tightest else None


def _above(tx: Transaction, job: JobInfo) -> dict[str, Account]:
    return accounts.load(tx, accounts.scopes_above(job.member, job.lineage))


def require_training_price(route: Route, base: str, tightest: Account | None) -> None:
    if tightest and (route.price is None or route.price.train is None):
        no_limit = "" if tightest.is_shared else ", or run without a limit: --budget none"
        raise MachineError(
            f"Training {base} has no known price, so {tightest.owner}'s budget cannot bound it. Read Tinker's list "
            f'with `machine prices --update`, give `train` in machine.toml under [prices."{base}"]{no_limit}.'
        )


def explain_shortfall(needed: Nanos, parts: Mapping[str, Nanos | None], tightest: Account | None) -> str | None:
    if tightest is None or needed <= (left := tightest.unspent or 0):
        return None
    items = ", ".join(f"{format_money(cost)} for {name}" for name, cost in parts.items() if cost)
    remedy = "An admin can raise it: machine budget set." if tightest.is_shared else "Give a larger --budget."
    return (
        f"To finish it needs about {format_money(needed)}{f' ({items})' if items else ''}, "
        f"and {tightest.owner}'s budget has {format_money(max(left, 0))} left. {remedy}"
    )


def _short_run(spec: TrainSpec) -> RunSummary:
    """Guess low, so that nothing affordable is refused. The budget is checked again once there are real runs."""
    machine = spec.current
    prompt = len(machine.model_dump_json(include={"instructions", "tools"})) // BYTES_PER_TOKEN + _SHORT_INPUT
    usage = Usage(input=prompt, output=min(_SHORT_REPLY, machine.max_output_tokens))
    judged = Usage(input=usage.total, output=_SHORT_REPLY)
    return RunSummary(id="", status="graded", passed=True, usage=usage, judge_usage=judged)


def _cost(suites: list[SuiteSpec], typical: list[RunSummary], routing: Routing, times: float = 1) -> Nanos | None:
    costs = [suite.likely_cost(routing, typical) for suite in suites]
    return None if None in costs else min(round(sum(filter(None, costs)) * times), MAX_AMOUNT)


def _weights_of(tx: Transaction, model: str) -> Weights:
    """Give the weights to train on from."""
    row = tx.first(select(tables.checkpoints.c.state).where(tables.checkpoints.c.path == model))
    if row and row.state is None:
        raise MachineError(f"{model} was saved for sampling only, so training cannot go on from it. Give --from-base.")
    return Weights(model=model, state=row.state if row else None)
