"""The training loop samples groups of rollouts, grades them, updates, and now and then validates."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.context import TrainingContext, open_session, pausing_on_faults
from machine_core.improve.train.lora import Lora
from machine_core.improve.train.rl.curve import WINDOW, Step, gaming_warning, why_stalled
from machine_core.improve.train.rl.steps import (
    VALIDATION_TRIALS,
    RlDatum,
    RlProgress,
    RlReport,
    RlSettings,
    RolloutsSpec,
    Update,
    ValidationScore,
    Weights,
    advantages_by_group,
    data_of,
)
from machine_core.improve.train.trainer import settling
from machine_core.jobs.report import Report
from machine_core.jobs.shared_steps import pick_cases
from machine_core.jobs.spec import JobFailed, JobSpec, Stages, result_of
from machine_core.jobs.step import staged_step, step
from machine_core.models.route import Route
from machine_core.records.case import CaseSet
from machine_core.records.money import Nanos, format_money

_COST_MARGIN = 1.25  # Later rollouts may be longer.


@staged_step()
def rl(
    *,
    machine: Manifest,
    base_model: str,
    cases: CaseSet,
    validation: CaseSet,
    settings: RlSettings,
    gate_runs: int,
    progress: RlProgress,
) -> Stages[RlReport | JobSpec]:
    """Each replay does one thing, and goes on with the new progress. The cost of `gate_runs` is kept back."""

    def roll_out(key: str, cases: CaseSet, trials: int) -> Stages[float]:
        rollouts = RolloutsSpec(machine=machine, cases=cases, trials=trials, weights=progress.weights.model)
        report: Report = yield from result_of(key, rollouts)
        if report.mean is None or report.errors > report.graded:
            cause = next(iter(report.error_causes), "")
            raise JobFailed(f"{key}: {report.errors:,} of {report.planned:,} ended without a score. {cause}")
        return report.mean

    number = progress.steps_taken + 1
    if progress.weights.lasting and all(one.weights != progress.weights for one in progress.validations):
        reward = yield from roll_out(f"step {progress.steps_taken} validation", validation, VALIDATION_TRIALS)
        score = ValidationScore(weights=progress.weights, reward=reward)
        progress = progress.model_copy(update={"validations": [*progress.validations, score]})
    elif number <= settings.steps and not progress.stop:
        picking = pick_cases(cases=cases, positions=_positions(cases.size, settings.cases_per_step, number))
        picked: CaseSet = yield from result_of(f"step {number} cases", picking)
        yield from roll_out(key := f"step {number} rollouts", picked, settings.group_size)
        updating = rl_update(
            machine=machine,
            settings=settings,
            number=number,
            rollouts=key,
            weights=progress.weights,
            obsolete=progress.replaced,
            is_validated=number % settings.validates_every == 0,
            earlier=progress.earlier,
            runs_kept_back=gate_runs + 2 * validation.size * VALIDATION_TRIALS,
        )
        progress = progress.after((yield from result_of(f"step {number} update", updating)))
    elif progress.best:
        report: RlReport = yield from result_of("report", rl_report())
        return report
    else:
        raise JobFailed(f"Nothing was learned. {progress.stop}")
    return rl(
        machine=machine,
        base_model=base_model,
        cases=cases,
        validation=validation,
        settings=settings,
        gate_runs=gate_runs,
        progress=progress,
    )


def _positions(size: int, each: int, number: int) -> list[int]:
    """Each pass over the cases takes them in a new order. What is too few for a step waits for a later pass."""
    epoch, batch = divmod(number - 1, size // each)
    return random.Random(epoch).sample(range(size), size)[batch * each : (batch + 1) * each]


@step("train")
def rl_update(
    context: TrainingContext,
    *,
    machine: Manifest,
    settings: RlSettings,
    number: int,
    rollouts: str,
    weights: Weights,
    obsolete: Weights | None,
    is_validated: bool,
    earlier: list[Step],
    runs_kept_back: int,
) -> Update:
    """Train on the rollouts of a sibling. Every step is saved, so whatever ends this task loses only this step."""
    job, route, suite = context.job, context.job.routing.agent(machine.model), context.sibling(rollouts)
    assert isinstance(suite.result, Report)
    runs, planned = list(suite.runs), suite.result.planned
    groups = advantages_by_group(runs)
    data = [datum for group in groups for run, advantage in group.items() for datum in _data(context, run, advantage)]
    size = sum(datum.size for datum in data)
    training = route.price.training_cost(size) if route.price else None
    sampling = sum(run.cost + run.judge_cost for run in runs)
    is_priced = training is not None and not any(run.unpriced or run.judge_unpriced for run in runs)
    taken = Step.of(number, runs, planned, groups).model_copy(
        update={"trained_tokens": size, "cost": sampling + (training or 0) if is_priced else None}
    )
    steps, is_last = [*earlier, taken], number == settings.steps
    stop = why_stalled(steps[-WINDOW:]) if len(steps) >= WINDOW or is_last else None
    # The gate's last call must also find room for its worst case.
    kept_back = round(_COST_MARGIN * sampling / planned * runs_kept_back) + suite.max_call_cost
    stop = stop or _why_no_money(context.spent_and_left(job)[1], sampling, training or 0, kept_back)
    is_ending = is_last or bool(stop)
    lasting = is_validated or is_ending
    if data or (lasting and not weights.lasting):
        with pausing_on_faults(), _open_lora(context, route, weights, settings.rank) as (lora, closing):
            if data:
                reservation = context.meter.reserve(route, "training", training)
                with settling(context.meter, reservation, training or 0, size):
                    lora.reinforce(data, settings.loss, settings.learning_rate)
            name = f"step-{number}"
            state, model = lora.save_state(name, lasting=lasting), lora.save_checkpoint(name, lasting=lasting)
            if obsolete and obsolete.state and not obsolete.lasting:
                lora.session.delete(obsolete.state)
                lora.session.delete(obsolete.model)
            if not is_ending:
                closing.pop_all()
                context.keep_lora(state, lora)
        weights = Weights(model=model, state=state, step=number if data else weights.step, lasting=lasting)
    context.set_headline(job.lineage, taken.headline(settings.steps), gaming_warning(machine, steps))
    context.emit("rl.step", machine=job.machine, **taken.model_dump())
    return Update(step=taken, weights=weights, stop=stop)


def _data(context: TrainingContext, run_id: str, advantage: float) -> Iterator[RlDatum]:
    context.meter.wait(0)
    if (run := context.whole_run(run_id)) is None:
        raise JobFailed("This step's rollouts have been pruned. Train again.")
    return data_of(context.sampled_tokens(run), advantage)


def _why_no_money(left: Nanos | None, sampling: Nanos, training: Nanos, kept_back: Nanos) -> str | None:
    """The next step is taken to cost about what this one did."""
    next_step = _COST_MARGIN * (sampling + training)
    if left is None or not next_step or left - training >= next_step + kept_back:
        return None
    return f"Another step would spend some of the {format_money(kept_back)} of the budget that is kept for the gate."


@contextmanager
def _open_lora(context: TrainingContext, route: Route, weights: Weights, rank: int) -> Iterator[tuple[Lora, ExitStack]]:
    """Its session closes at the end, unless it is popped from the stack that comes with it."""
    lora = context.take_lora(weights.state or "")
    with ExitStack() as closing:
        session = closing.enter_context(lora.session if lora else open_session(context, route))
        session.hand_to(lambda: context.meter.wait(0))
        if lora is None and weights.state:
            lora = Lora.from_state(session, weights.state, with_optimizer=weights.step > 0)
        yield lora or Lora.new(session, weights.model, rank), closing


@step()
def rl_report(context: TrainingContext) -> RlReport:
    """Store the parent's chosen checkpoint, and gather every step's figures."""
    job = context.job
    report, progress, machine = context.rl_so_far(job.lineage.split()[-2])
    best = progress.best
    assert best
    context.add_checkpoint(job, best.model, best.state, report.base_model, job.routing.agent(machine.model))
    return report
