"""Both kinds of training need these things of their task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.examples import ScoredRun
from machine_core.improve.train.finetune import TrainPlan
from machine_core.improve.train.rl.steps import RlProgress, RlReport
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.step import StepContext
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.route import Route
from machine_core.records.base import Record
from machine_core.records.faults import PauseJob, ProviderFault
from machine_core.records.messages import SampledTokens
from machine_core.records.money import Nanos
from machine_core.records.run import Run

if TYPE_CHECKING:
    from machine_core.improve.train.job import TrainSpec
    from machine_core.improve.train.lora import Lora


class TrainingContext(StepContext, Protocol):
    call_timeout: float
    saved_progress: str | None  # An earlier attempt gave this to `keep_progress`.
    emit: Callable[..., None]
    take_lora: Callable[[str], "Lora | None"]  # A worker keeps a LoRA open under the path of its last state.
    keep_lora: Callable[[str, "Lora"], None]

    def keep_progress(self, progress: Record) -> None: ...
    def set_headline(self, lineage: str, headline: str, caution: str | None) -> None: ...
    def base_of(self, model: str) -> str: ...
    def trainable_base(self, route: Route) -> str: ...
    def add_checkpoint(self, job: JobInfo, path: str, state: str | None, base_model: str, trained: Route) -> None: ...
    def good_runs(self, machine: str, base_model: str | None) -> Iterator[ScoredRun]: ...
    def sampled_tokens(self, run: Run) -> list[SampledTokens]: ...
    def rl_so_far(self, job: str) -> tuple[RlReport, RlProgress, Manifest]: ...
    def plan(self, job: JobInfo, spec: "TrainSpec") -> TrainPlan: ...
    def require_budget(self, job: JobInfo, route: Route, base: str, cost: Nanos, gate: Nanos) -> None: ...
    def spent_and_left(self, job: JobInfo) -> tuple[Nanos, Nanos | None]: ...


def open_session(context: TrainingContext, route: Route) -> TinkerSession:
    return TinkerSession(route, context.call_timeout, lambda: context.meter.wait(0))


@contextmanager
def pausing_on_faults() -> Iterator[None]:
    """The SDK has already retried whatever it raises. A pause keeps the saved state, where a failure would lose it."""
    try:
        yield
    except ProviderFault as fault:
        if fault.is_passing or fault.kind == "blocked":
            raise PauseJob(str(fault), "outage" if fault.is_passing else fault.code) from None
        raise
