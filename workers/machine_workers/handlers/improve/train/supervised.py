"""Choosing good runs, and fine-tuning on them."""

from dataclasses import replace
from itertools import islice
from typing import Any

from machine_core.improve.train.batches import TrainingStep, plan_steps, render
from machine_core.improve.train.example_sets import as_cases, from_cases
from machine_core.improve.train.finetune import FinetuneReport, FinetuneSpec
from machine_core.improve.train.job import ChooseSpec, Chosen
from machine_core.improve.train.selection import ScoredRun, examples_for
from machine_core.improve.train.trainer import Trainer
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.routing import Route
from machine_core.records.errors import MachineError
from machine_core.records.interruptions import PauseJob
from machine_workers.handlers.improve.train.common import accounts_above, open_session, pausing_on_faults, set_headline
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.database.pages import Page, every
from machine_workers.store.improve import checkpoints, good_runs, training_plan
from machine_workers.store.ledger import accounts
from machine_workers.store.versions import snapshots


def choose(attempt: Attempt, spec: ChooseSpec) -> Chosen:
    database = attempt.host.database
    with database.read() as tx:
        base = checkpoints.base_of(tx, attempt.job.routing.route(spec.machine.model).model)
        held_out = snapshots.get_cases(tx, spec.held_out.hash)
    wanted = good_runs.GoodRunFilter(attempt.job.project, spec.source, base_model=None if spec.any_model else base)

    def page(before: int | None) -> Page[ScoredRun]:
        attempt.meter.wait(0)
        with database.read() as tx:
            return good_runs.find(tx, wanted, before)

    examples = examples_for(attempt.machine(spec.machine.snapshot), lambda: every(page), held_out)
    if not (cases := as_cases(islice(examples, training_plan.MOST_RUNS))):
        raise TaskFailed(
            f"No run of {spec.source} {'' if spec.any_model else f'on {base} '}scored 1, so there is nothing to learn "
            "from. Train with more --samples, or run a suite on a stronger --model and train with --any-model."
        )
    with database.write(locked=False) as tx:
        return Chosen(examples=snapshots.put_cases(tx, cases))


def finetune(attempt: Attempt, spec: FinetuneSpec) -> FinetuneReport:
    (route,) = spec.routes(attempt.job.routing)
    database = attempt.host.database
    with database.read() as tx:
        base = checkpoints.trainable_base(tx, route)

    def keep(report: FinetuneReport) -> None:
        attempt.progress = replace(attempt.progress, result=report.model_dump_json())
        attempt.keep()

    def announce(what: str, data: dict[str, Any]) -> None:
        attempt.emit(f"finetune.{what}", machine=attempt.job.machine, **data)
        if what == "step":
            set_headline(attempt, "Step {step:,} of {steps:,}: loss {loss:.3f}.".format(**data))

    report = FinetuneReport.model_validate_json(attempt.claim.result) if attempt.claim.result else None
    if report is None or report.checkpoint is None:
        with pausing_on_faults(), open_session(attempt, route) as session:
            steps, fresh = _prepare(attempt, spec, base, session.longest_context(base))
            # Another worker may render otherwise, and its steps would then not follow those that were saved.
            if report is None or report.model_copy(update={"losses": [], "states": []}) != fresh:
                report = fresh
            _require_budget(attempt, route, report, steps[len(report.losses) :], spec.keep_back)
            report = Trainer(session, route, attempt.meter, steps, report, keep, announce).run()
            keep(report)
    assert report.checkpoint
    with database.write() as tx:
        checkpoints.add(tx, attempt.job, report.checkpoint, report.final_state, base, route)
    is_priced = route.price and route.price.train is not None
    own = next(account for account in accounts_above(attempt) if account.scope == accounts.job_scope(attempt.job.id))
    return report.model_copy(update={"cost": own.spent if is_priced else None})


def _prepare(
    attempt: Attempt, spec: FinetuneSpec, base: str, context: int | None
) -> tuple[list[TrainingStep], FinetuneReport]:
    with attempt.host.database.read() as tx:
        cases = snapshots.get_cases(tx, spec.examples.hash)
    renderer = renderer_for(base)
    data = []
    for datum in render(from_cases(cases), renderer):
        attempt.meter.wait(0)
        data.append(datum)
    if not (fitting := [datum for datum in data if context is None or len(datum.tokens) <= context]):
        raise TaskFailed(f"No example fits the {context:,} tokens that {base} takes. Train on shorter ones.")
    steps = plan_steps(fitting, spec.hyperparameters)
    return steps, FinetuneReport(
        base_model=base,
        hyperparameters=spec.hyperparameters,
        renderer=renderer.name,
        replies=len(fitting),
        too_long=len(data) - len(fitting),
        steps=len(steps),
        tokens=sum(step.tokens for step in steps),
    )


def _require_budget(
    attempt: Attempt, route: Route, report: FinetuneReport, steps: list[TrainingStep], keep_back: int
) -> None:
    """Now the tokens are counted, not guessed."""
    tightest = training_plan.tightest_of(accounts_above(attempt))
    try:
        training_plan.require_training_price(route, report.base_model, tightest)
    except MachineError as error:
        raise PauseJob(str(error), "no_price") from None
    cost = sum(step.cost(route) or 0 for step in steps)
    parts = {"training": cost, "the gate": keep_back}
    if tightest and (shortfall := training_plan.explain_shortfall(cost + keep_back, parts, tightest)):
        raise PauseJob(shortfall, tightest.reason_code)
