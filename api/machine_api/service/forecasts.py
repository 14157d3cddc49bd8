"""A forecast says what a suite would cost each way, and how long it would take, from its machine's earlier runs."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from pydantic import Field

from machine_api.service.batching import why_cannot_wait
from machine_core.jobs.matrix import suites_in
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Routing
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.money import Nanos
from machine_core.records.savings import ReusePlan, Tier
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import workers
from machine_workers.store.scheduling.jobs import JobSettings


class Forecast(Record):
    planned: int
    reused: int = Field(0, description="Those of the planned trials that the costs and the time leave out.")
    fewest: int | None = Field(None, description="The least trials that it lets out, if it may stop early.")
    most: int | None = Field(None, description="About the most, likewise. The costs and the time are of all.")
    concurrency: int
    based_on: int = Field(description="How many earlier runs.")
    same_model: bool = Field(description="False if another model's token counts had to stand in.")
    cost: Nanos | None = Field(description="At today's prices. Null without earlier runs, or without a price.")
    listed_cost: Nanos | None = Field(None, description="The same with no tier, and with nothing reused.")
    tier_costs: dict[Tier, Nanos | None] = Field(default_factory=dict, description="At each tier that it could use.")
    budget_for_one_batch: Nanos | None = Field(None, description="With less, its calls go in several batches in turn.")
    seconds: float | None


@dataclass(frozen=True)
class _Part:
    suite: SuiteSpec
    model: str
    like: list[RunSummary]
    plan: ReusePlan

    @property
    def new_runs(self) -> int:
        return self.suite.planned - self.plan.reused

    @property
    def seconds(self) -> float | None:
        """Give the time of all its new runs, one after another."""
        times = [run.model_seconds + run.tool_seconds + run.judge_seconds for run in self.like if run.is_timed]
        return self.new_runs * fmean(times) if times else None


def forecast(tx: Transaction, spec: JobSpec, job_settings: JobSettings, taken: ReusePlan | None) -> Forecast:
    routing, taken = job_settings.routing, taken or ReusePlan(job="")

    def part(key: str, suite: SuiteSpec) -> _Part:
        model = suite.agent_route(routing).name
        like = runs.to_go_by(tx, job_settings.project, suite.machine.name, model)
        return _Part(suite, model, like, taken.suites.get(key, taken))

    def cost_at(tier: Tier | None) -> Nanos | None:
        return _total([one.suite.cost_of_rest(routing.at(tier), one.like, one.plan) for one in parts])

    if not (parts := [part(*keyed) for keyed in suites_in(spec).items()]):
        raise MachineError("Only a suite can be forecast.")
    planned, fewest = sum(one.suite.planned for one in parts), sum(one.suite.fan_out.at_first for one in parts)
    slots = workers.slots_for(None, workers.alive(tx))[parts[0].suite.fan_out.queue]
    concurrency = min(job_settings.concurrency, slots or job_settings.concurrency, planned)
    tiers = [tier for tier in get_args(Tier) if _can_use(tx, spec, routing.at(tier))]
    first_calls = sum(one.new_runs * one.suite.max_call_cost(routing.at("batch")) for one in parts)
    return Forecast(
        planned=planned,
        reused=taken.reused,
        fewest=fewest if fewest < planned else None,
        most=sum(one.suite.likely_most for one in parts) if fewest < planned else None,
        concurrency=concurrency,
        based_on=sum(len(one.like) for one in parts),
        same_model=all(is_same_model(run.model, one.model) for one in parts for run in one.like),
        cost=cost_at(routing.options.tier),
        listed_cost=_total([one.suite.likely_cost(routing.at(None), one.like) for one in parts]),
        tier_costs={tier: cost_at(tier) for tier in tiers},
        budget_for_one_batch=first_calls if "batch" in tiers and first_calls else None,
        seconds=None if any(route.tier for route in spec.routes(routing)) else _seconds(parts, concurrency),
    )


def _total(costs: list[Nanos | None]) -> Nanos | None:
    return None if None in costs else sum(filter(None, costs))


def _can_use(tx: Transaction, spec: JobSpec, routing: Routing) -> bool:
    objections = [route.why_not_at(route.tier) for route in spec.routes(routing) if route.tier]
    return bool(objections) and not any(objections) and not why_cannot_wait(tx, spec, routing)


def _seconds(parts: list[_Part], concurrency: int) -> float | None:
    work, new_runs = [one.seconds for one in parts], sum(one.new_runs for one in parts)
    return None if None in work else sum(filter(None, work)) / (new_runs or 1) * math.ceil(new_runs / concurrency)
