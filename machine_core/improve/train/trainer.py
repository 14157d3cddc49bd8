"""The fine-tuning loop: pay for a step, take it, and now and then save."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from machine_core.improve.train.batches import TrainingStep
from machine_core.improve.train.finetune import FinetuneReport, SavedState
from machine_core.improve.train.lora import Lora
from machine_core.jobs.spec import JobFailed
from machine_core.models.metered import Meter
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.interruptions import Interruption
from machine_core.records.money import Nanos
from machine_core.records.usage import Usage

STEPS_BETWEEN_SAVES = 10


@dataclass
class Trainer:
    """`report` holds what an earlier attempt saved, and is handed to `keep` at each save."""

    session: TinkerSession
    route: Route
    meter: Meter
    steps: list[TrainingStep]
    report: FinetuneReport
    keep: Callable[[FinetuneReport], None]
    announce: Callable[[str, dict[str, Any]], None]

    def run(self) -> FinetuneReport:
        lora = self._open()
        losses = list(self.report.losses)
        self.announce("started", self.report.model_dump(exclude={"losses", "states"}) | {"from_step": len(losses)})
        for step in self.steps[len(losses) :]:
            cost = step.cost(self.route)
            try:
                reservation = self.meter.reserve(self.route, "training", cost)
            except Interruption:
                with suppress(ProviderFault):
                    self._save(lora, losses)
                raise
            with settling(self.meter, reservation, cost or 0, step.tokens):
                losses.append(lora.learn(step))
            if not math.isfinite(losses[-1]):
                raise JobFailed("The loss is no longer a number. Train again with a lower --rate.")
            news = {"step": len(losses), "steps": len(self.steps), "loss": losses[-1], "tokens": step.tokens}
            self.announce("step", news | {"cost": cost, "learning_rate": step.learning_rate})
            if len(losses) % STEPS_BETWEEN_SAVES == 0:
                self._save(lora, losses)
        saved = {"checkpoint": lora.save_checkpoint("final"), "final_state": lora.save_state("final", lasting=True)}
        return self.report.model_copy(update={"losses": losses, **saved})

    def _open(self) -> Lora:
        if self.report.states:
            try:
                return Lora.from_state(self.session, self.report.states[-1].path)
            except ProviderFault as fault:
                if fault.kind != "rejected":
                    raise
                self.announce("restarted", {"reason": str(fault)})  # it expired, or this server cannot load one
                self.report = self.report.model_copy(update={"losses": [], "states": []})
                self.keep(self.report)
        return Lora.new(self.session, self.report.base_model, self.report.hyperparameters.rank)

    def _save(self, lora: Lora, losses: list[float]) -> None:
        if len(losses) > len(self.report.losses):
            state = SavedState(step=len(losses), path=lora.save_state(f"step-{len(losses)}"))
            update = {"losses": list(losses), "states": [*self.report.states, state]}
            self.report = self.report.model_copy(update=update)
            self.keep(self.report)
            self.announce("saved", dict(state))


@contextmanager
def settling(meter: Meter, reservation: str, cost: Nanos, tokens: int) -> Iterator[None]:
    """A step that is given up on leaves its reservation open, and the ledger charges it as an estimate."""
    try:
        yield
    except ProviderFault as fault:
        meter.settle(reservation, cost if fault.may_be_billed else 0, estimated=fault.may_be_billed)
        raise
    meter.settle(reservation, cost, Usage(input=tokens))
