"""Updating a LoRA from a step's rollouts, and keeping the checkpoint that was chosen."""

from collections.abc import Iterator
from contextlib import ExitStack

from machine_core.improve.train.lora import Lora
from machine_core.improve.train.rl.curve import WINDOW, Step, gaming_warning, why_stalled
from machine_core.improve.train.rl.data import RlDatum, advantages_by_group, data_of
from machine_core.improve.train.rl.steps import ConcludeSpec, RlReport, Update, UpdateSpec, Weights
from machine_core.improve.train.trainer import settling
from machine_core.jobs.report import RunSummary
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.routing import Route
from machine_core.records.money import Nanos, format_money
from machine_workers.handlers.improve.train.common import accounts_above, open_session, pausing_on_faults, set_headline
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.database.connection import AnyRow
from machine_workers.store.improve import checkpoints, rl_runs, training_plan
from machine_workers.store.runs import runs, tokens
from machine_workers.store.scheduling import jobs, results

_COST_MARGIN = 1.25  # later rollouts may be longer


def update(attempt: Attempt, spec: UpdateSpec) -> Update:
    database, route = attempt.host.database, attempt.job.routing.agent(spec.machine.model)
    with database.read() as tx:
        suite = jobs.sibling(tx, attempt.job.id, spec.rollouts)
    rollouts = list(results.Outcomes(database, suite.id, RunSummary))
    groups = advantages_by_group(rollouts)
    data = [datum for group in groups for run, advantage in group.items() for datum in _data(attempt, run, advantage)]

    size = sum(datum.size for datum in data)
    training = route.price.training_cost(size) if route.price else None
    sampling = sum(run.cost + run.judge_cost for run in rollouts)
    is_priced = training is not None and not any(run.unpriced or run.judge_unpriced for run in rollouts)
    step = Step.of(spec.number, rollouts, suite.planned, groups).model_copy(
        update={"trained_tokens": size, "cost": sampling + (training or 0) if is_priced else None}
    )
    steps, is_last = [*spec.earlier, step], spec.number == spec.settings.steps
    stop = why_stalled(steps[-WINDOW:]) if len(steps) >= WINDOW or is_last else None
    stop = stop or _why_no_money(attempt, spec, suite, sampling, training or 0)

    weights, is_ending = spec.weights, is_last or bool(stop)
    lasting = spec.is_validated or is_ending
    if data or (lasting and not weights.lasting):
        with pausing_on_faults():
            weights = _train(attempt, spec, route, data, training, lasting=lasting, is_ending=is_ending)
    set_headline(attempt, step.headline(spec.settings.steps), gaming_warning(spec.machine, steps))
    attempt.emit("rl.step", machine=attempt.job.machine, **step.model_dump())
    return Update(step=step, weights=weights, stop=stop)


def _data(attempt: Attempt, run_id: str, advantage: float) -> Iterator[RlDatum]:
    attempt.meter.wait(0)
    with attempt.host.database.read() as tx:
        if (run := runs.whole(tx, run_id)) is None:
            raise TaskFailed("This step's rollouts have been pruned. Train again.")
        turns = list(tokens.of_run(tx, run))
    return data_of(turns, advantage)


def _why_no_money(attempt: Attempt, spec: UpdateSpec, suite: AnyRow, sampling: Nanos, training: Nanos) -> str | None:
    """Going by this step's costs. The gate's last call must also find room for its worst case."""
    tightest = training_plan.tightest_of(accounts_above(attempt))
    kept_back = round(_COST_MARGIN * sampling / suite.planned * spec.runs_kept_back) + suite.max_call_cost
    next_step = _COST_MARGIN * (sampling + training)
    if tightest is None or not next_step or (tightest.unspent or 0) - training >= next_step + kept_back:
        return None
    return f"Another step would spend some of the {format_money(kept_back)} of the budget that is kept for the gate."


def _train(
    attempt: Attempt,
    spec: UpdateSpec,
    route: Route,
    data: list[RlDatum],
    cost: Nanos | None,
    *,
    lasting: bool,
    is_ending: bool,
) -> Weights:
    """Every step is saved, so whatever ends this task loses only this step."""
    lora = attempt.host.loras.take(spec.weights.state or "")
    with ExitStack() as stack:
        session = stack.enter_context(lora.session if lora else open_session(attempt, route))
        session.hand_to(lambda: attempt.meter.wait(0))
        lora = lora or _load(spec, session)
        if data:
            reservation = attempt.meter.reserve(route, "training", cost)
            with settling(attempt.meter, reservation, cost or 0, sum(datum.size for datum in data)):
                lora.reinforce(data, spec.settings.loss, spec.settings.learning_rate)
        name = f"step-{spec.number}"
        state, model = lora.save_state(name, lasting=lasting), lora.save_checkpoint(name, lasting=lasting)
        if (old := spec.obsolete) and old.state and not old.lasting:
            session.delete(old.state)
            session.delete(old.model)
        if not is_ending:
            stack.pop_all()
            attempt.host.loras.put(state, lora)
    return Weights(model=model, state=state, step=spec.number if data else spec.weights.step, lasting=lasting)


def _load(spec: UpdateSpec, session: TinkerSession) -> Lora:
    if state := spec.weights.state:
        return Lora.from_state(session, state, with_optimizer=spec.weights.step > 0)
    return Lora.new(session, spec.weights.model, spec.settings.rank)


def conclude(attempt: Attempt, spec: ConcludeSpec) -> RlReport:
    job = attempt.job
    parent = job.lineage.split()[-2]
    with attempt.host.database.write() as tx:
        rl, report = rl_runs.spec(tx, parent), rl_runs.report(tx, parent)
        best = rl.progress.best
        assert best
        checkpoints.add(tx, job, best.model, best.state, report.base_model, job.routing.agent(rl.machine.model))
    return report
