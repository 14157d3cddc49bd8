"""The training loop: sample groups of rollouts, grade them, update, and now and then validate."""

import math
import random
from typing import Literal, Self

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.rl.curve import WINDOW, Step
from machine_core.improve.train.rl.steps import (
    ConcludeSpec,
    RlReport,
    RlSettings,
    RolloutsSpec,
    Update,
    UpdateSpec,
    ValidationScore,
    Weights,
)
from machine_core.jobs.pick import PickSpec
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobFailed, StagedSpec, Stages, result_of
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet

VALIDATION_TRIALS = 4
_MOST_VALIDATIONS = 10


class RlProgress(Record):
    """All that a step needs of those before it. It does not grow with them."""

    weights: Weights
    steps_taken: int = 0
    replaced: Weights | None = None
    earlier: list[Step] = Field(default_factory=list)
    validations: list[ValidationScore] = Field(default_factory=list)
    stop: str | None = None

    @property
    def best(self) -> Weights | None:
        """Of equals, the most trained."""
        trained = [(one.reward, one.weights.step, one.weights) for one in self.validations if one.weights.step]
        return max(trained, key=lambda entry: entry[:2])[2] if trained else None


class RlSpec(StagedSpec):
    """Each run of its stages does one thing, and carries its progress to the next."""

    Result = RlReport
    kind: Literal["rl"] = "rl"

    machine: Manifest
    base_model: str
    cases: CaseSet
    validation: CaseSet
    settings: RlSettings
    gate_runs: int = Field(description="How many the gate will need, whose cost is kept back.")
    progress: RlProgress

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.cases, self.validation]

    @property
    def validates_every(self) -> int:
        return math.ceil(self.settings.steps / _MOST_VALIDATIONS)

    @property
    def validation_runs(self) -> int:
        return self.validation.size * VALIDATION_TRIALS

    @property
    def planned_rollouts(self) -> tuple[int, int]:
        """Those that it trains on, and those that validate."""
        how = self.settings
        validations = 1 + math.ceil(how.steps / self.validates_every)
        return how.steps * how.cases_per_step * how.group_size, validations * self.validation_runs

    def stages(self) -> Stages[Record]:
        progress = self.progress
        if progress.weights.lasting and all(one.weights != progress.weights for one in progress.validations):
            return (yield from self._validate())
        if progress.steps_taken < self.settings.steps and not progress.stop:
            return (yield from self._step(progress.steps_taken + 1))
        if not progress.best:
            raise JobFailed(f"Nothing was learned. {progress.stop}")
        report: RlReport = yield from result_of("report", ConcludeSpec())
        return report

    def _step(self, number: int) -> Stages[Self]:
        progress, key = self.progress, f"step {number} rollouts"
        picking = PickSpec(cases=self.cases, positions=self._positions(number))
        cases: CaseSet = yield from result_of(f"step {number} cases", picking)
        yield from self._roll_out(key, cases, self.settings.group_size)
        updating = UpdateSpec(
            machine=self.machine,
            settings=self.settings,
            number=number,
            rollouts=key,
            weights=progress.weights,
            obsolete=progress.replaced,
            is_validated=number % self.validates_every == 0,
            earlier=progress.earlier,
            runs_kept_back=self.gate_runs + 2 * self.validation_runs,
        )
        update: Update = yield from result_of(f"step {number} update", updating)
        steps = [*progress.earlier, update.step]
        return self._with(
            steps_taken=number,
            weights=update.weights,
            replaced=progress.replaced if update.weights == progress.weights else progress.weights,
            earlier=[*steps[:WINDOW], *steps[WINDOW:][-WINDOW:]],
            stop=update.stop,
        )

    def _validate(self) -> Stages[Self]:
        progress = self.progress
        key = f"step {progress.steps_taken} validation"
        reward = yield from self._roll_out(key, self.validation, VALIDATION_TRIALS)
        return self._with(validations=[*progress.validations, ValidationScore(weights=progress.weights, reward=reward)])

    def _roll_out(self, key: str, cases: CaseSet, trials: int) -> Stages[float]:
        rollouts = RolloutsSpec(machine=self.machine, cases=cases, trials=trials, weights=self.progress.weights.model)
        report: Report = yield from result_of(key, rollouts)
        if report.mean is None or report.errors > report.graded:
            cause = next(iter(report.error_causes), "")
            raise JobFailed(f"{key}: {report.errors:,} of {report.planned:,} ended without a score. {cause}")
        return report.mean

    def _positions(self, number: int) -> list[int]:
        """Each pass over the cases takes them in a new order. What is too few for a step waits for a later pass."""
        size, each = self.cases.size, self.settings.cases_per_step
        epoch, batch = divmod(number - 1, size // each)
        return random.Random(epoch).sample(range(size), size)[batch * each : (batch + 1) * each]

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update={"progress": self.progress.model_copy(update=changes)})
