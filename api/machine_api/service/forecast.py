"""This module forecasts a suite's cost and time from the machine's earlier runs."""

import math
from statistics import fmean

from pydantic import Field

from machine_core.jobs.matrix import MatrixSpec
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.money import Nanos
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import workers
from machine_workers.store.scheduling.jobs import JobSettings


class Forecast(Record):
    planned: int
    concurrency: int
    based_on: int = Field(description="How many earlier runs.")
    same_model: bool = Field(description="False if another model's token counts had to stand in.")
    cost: Nanos | None = Field(description="At today's prices. Null without earlier runs, or without a price.")
    seconds: float | None


def forecast(tx: Transaction, spec: JobSpec, job_settings: JobSettings) -> Forecast:
    if isinstance(spec, MatrixSpec):
        spec = FamilySpec(suites=[cell.suite for cell in spec.cells])
    if not isinstance(spec, SuiteSpec | FamilySpec):
        raise MachineError("Only a suite can be forecast.")
    suites = spec.suites if isinstance(spec, FamilySpec) else [spec]
    planned = sum(suite.planned for suite in suites)
    slots = workers.slots_for(None, workers.alive(tx))[suites[0].fan_out.queue]
    concurrency = min(job_settings.concurrency, slots or job_settings.concurrency, planned)

    def model_of(suite: SuiteSpec) -> str:
        return suite.agent_route(job_settings.routing).name

    samples = [
        (suite, runs.to_go_by(tx, job_settings.project, suite.machine.name, model_of(suite))) for suite in suites
    ]
    costs = [suite.likely_cost(job_settings.routing, sample) for suite, sample in samples]
    work = sum(suite.planned * fmean(map(_seconds, sample)) for suite, sample in samples if sample)
    return Forecast(
        planned=planned,
        concurrency=concurrency,
        based_on=sum(len(sample) for _, sample in samples),
        same_model=all(is_same_model(run.model, model_of(suite)) for suite, sample in samples for run in sample),
        cost=None if None in costs else sum(filter(None, costs)),
        seconds=work / planned * math.ceil(planned / concurrency) if all(sample for _, sample in samples) else None,
    )


def _seconds(run: RunSummary) -> float:
    return run.model_seconds + run.tool_seconds + run.judge_seconds
