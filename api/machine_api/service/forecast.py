"""A suite's cost and time, from the machine's earlier runs."""

import math
from statistics import fmean

from pydantic import Field

from machine_core.errors import MachineError
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.money import Nanos
from machine_core.providers.routing import Routing
from machine_core.record import Record
from machine_workers.store import runs, workers
from machine_workers.store.database import Transaction
from machine_workers.store.jobs import Terms
from machine_workers.store.runs import RunFilter

_RECENT_RUNS = 1000


class Forecast(Record):
    planned: int
    concurrency: int
    based_on: int = Field(description="How many earlier runs.")
    same_model: bool = Field(description="False if another model's token counts had to stand in.")
    cost: Nanos | None = Field(description="At today's prices. Null without earlier runs, or without a price.")
    seconds: float | None


def forecast(tx: Transaction, spec: JobSpec, terms: Terms) -> Forecast:
    if not isinstance(spec, SuiteSpec | FamilySpec):
        raise MachineError("Only a suite can be forecast.")
    suites = spec.suites if isinstance(spec, FamilySpec) else [spec]
    planned = sum(suite.planned for suite in suites)
    slots = workers.slots_for(None, workers.alive(tx))[suites[0].fan_out.queue]
    concurrency = min(terms.concurrency, slots or terms.concurrency, planned)

    samples = [(suite, _earlier_runs(tx, suite, terms)) for suite in suites]
    costs = [_cost(suite, sample, terms.routing) for suite, sample in samples]
    work = sum(suite.planned * fmean(map(_seconds, sample)) for suite, sample in samples if sample)
    return Forecast(
        planned=planned,
        concurrency=concurrency,
        based_on=sum(len(sample) for _, sample in samples),
        same_model=all(
            run.model == terms.routing.agent(s.machine.model).model for s, sample in samples for run in sample
        ),
        cost=None if None in costs else sum(filter(None, costs)),
        seconds=work / planned * math.ceil(planned / concurrency) if all(sample for _, sample in samples) else None,
    )


def _earlier_runs(tx: Transaction, suite: SuiteSpec, terms: Terms) -> list[RunSummary]:
    wanted = RunFilter(project=terms.project, machine=suite.machine.name, status="graded")
    measured = [run for run in runs.find(tx, wanted, None, _RECENT_RUNS).items if run.usage.total]
    model = terms.routing.agent(suite.machine.model).model
    return [run for run in measured if run.model == model] or measured


def _cost(suite: SuiteSpec, sample: list[RunSummary], routing: Routing) -> Nanos | None:
    routes = suite.routes(routing)
    if all(route.is_free for route in routes):
        return 0
    prices = [route.price for route in routes if route.price]
    if len(prices) < len(routes) or not sample:
        return None
    agent, *judges = prices
    judging = [max((judge.cost(run.judge_usage) for judge in judges), default=0) for run in sample]
    return round(suite.planned * (fmean(agent.cost(run.usage) for run in sample) + fmean(judging)))


def _seconds(run: RunSummary) -> float:
    return run.model_seconds + run.tool_seconds + run.judge_seconds
