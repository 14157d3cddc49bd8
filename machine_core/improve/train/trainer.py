"""The fine-tuning loop pays for a step, takes it, and now and then saves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from machine_core.improve.train.context import TrainingContext, open_session, pausing_on_faults
from machine_core.improve.train.examples import from_cases
from machine_core.improve.train.finetune import (
    FinetuneReport,
    FinetuneSpec,
    SavedState,
    TrainingStep,
    plan_steps,
    render,
)
from machine_core.improve.train.lora import Lora
from machine_core.jobs.spec import JobFailed
from machine_core.models.metered import Meter
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.route import Route
from machine_core.records.faults import Interruption, ProviderFault
from machine_core.records.money import Nanos
from machine_core.records.usage import Usage

STEPS_BETWEEN_SAVES = 10


def finetune(context: TrainingContext, spec: FinetuneSpec) -> FinetuneReport:
    job, (route,) = context.job, spec.routes(context.job.routing)
    base = context.trainable_base(route)
    report = FinetuneReport.model_validate_json(context.saved_progress) if context.saved_progress else None
    if report is None or report.checkpoint is None:
        with pausing_on_faults(), open_session(context, route) as session:
            steps, fresh = _prepare(context, spec, base, session.longest_context(base))
            # Another worker may render otherwise, and its steps would then not follow those that were saved.
            if report is None or report.model_copy(update={"losses": [], "states": []}) != fresh:
                report = fresh
            cost = sum(step.cost(route) or 0 for step in steps[len(report.losses) :])  # Now it is counted, not guessed.
            context.require_budget(job, route, base, cost, spec.keep_back)
            report = Trainer(context, session, route, steps, report).run()
            context.keep_progress(report)
    assert report.checkpoint
    context.add_checkpoint(job, report.checkpoint, report.final_state, base, route)
    is_priced = route.price and route.price.train is not None
    return report.model_copy(update={"cost": context.spent_and_left(job)[0] if is_priced else None})


def _prepare(
    context: TrainingContext, spec: FinetuneSpec, base: str, longest: int | None
) -> tuple[list[TrainingStep], FinetuneReport]:
    renderer, data = renderer_for(base), []
    for datum in render(from_cases(context.get_cases(spec.examples.hash)), renderer):
        context.meter.wait(0)
        data.append(datum)
    if not (fitting := [datum for datum in data if longest is None or len(datum.tokens) <= longest]):
        raise JobFailed(f"No example fits the {longest:,} tokens that {base} takes. Train on shorter ones.")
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


@dataclass
class Trainer:
    """`report` holds what an earlier attempt saved, and is kept as the task's progress at each save."""

    context: TrainingContext
    session: TinkerSession
    route: Route
    steps: list[TrainingStep]
    report: FinetuneReport

    def run(self) -> FinetuneReport:
        lora = self._open()
        losses = list(self.report.losses)
        self._announce("started", self.report.model_dump(exclude={"losses", "states"}) | {"from_step": len(losses)})
        for step in self.steps[len(losses) :]:
            cost = step.cost(self.route)
            try:
                reservation = self.context.meter.reserve(self.route, "training", cost)
            except Interruption:
                with suppress(ProviderFault):
                    self._save(lora, losses)
                raise
            with settling(self.context.meter, reservation, cost or 0, step.tokens):
                losses.append(lora.learn(step))
            if not math.isfinite(losses[-1]):
                raise JobFailed("The loss is no longer a number. Train again with a lower --rate.")
            news = {"step": len(losses), "steps": len(self.steps), "loss": losses[-1], "tokens": step.tokens}
            self._announce("step", news | {"cost": cost, "learning_rate": step.learning_rate})
            headline = f"Step {len(losses):,} of {len(self.steps):,}: loss {losses[-1]:.3f}."
            self.context.set_headline(self.context.job.lineage, headline, None)
            if len(losses) % STEPS_BETWEEN_SAVES == 0:
                self._save(lora, losses)
        saved = {"checkpoint": lora.save_checkpoint("final"), "final_state": lora.save_state("final", lasting=True)}
        return self.report.model_copy(update={"losses": losses, **saved})

    def _announce(self, what: str, data: dict[str, Any]) -> None:
        self.context.emit(f"finetune.{what}", machine=self.context.job.machine, **data)

    def _open(self) -> Lora:
        if self.report.states:
            try:
                return Lora.from_state(self.session, self.report.states[-1].path)
            except ProviderFault as fault:
                if fault.kind != "rejected":
                    raise
                self._announce("restarted", {"reason": str(fault)})  # it expired, or this server cannot load one
                self.report = self.report.model_copy(update={"losses": [], "states": []})
                self.context.keep_progress(self.report)
        return Lora.new(self.session, self.report.base_model, self.report.hyperparameters.rank)

    def _save(self, lora: Lora, losses: list[float]) -> None:
        if len(losses) > len(self.report.losses):
            state = SavedState(step=len(losses), path=lora.save_state(f"step-{len(losses)}"))
            update = {"losses": list(losses), "states": [*self.report.states, state]}
            self.report = self.report.model_copy(update=update)
            self.context.keep_progress(self.report)
            self._announce("saved", dict(state))


@contextmanager
def settling(meter: Meter, reservation: str, cost: Nanos, tokens: int) -> Iterator[None]:
    """A step that is given up on leaves its reservation open, and the ledger charges it as an estimate."""
    try:
        yield
    except ProviderFault as fault:
        meter.settle(reservation, cost if fault.may_be_billed else 0, estimated=fault.may_be_billed)
        raise
    meter.settle(reservation, cost, Usage(input=tokens))
