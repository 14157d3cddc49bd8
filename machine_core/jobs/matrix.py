"""A matrix runs one machine on the same cases, under each of several models, agents and instructions."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.jobs.diff import Difference, SuiteOutcome, difference
from machine_core.jobs.report import Report, range_remedy
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages
from machine_core.jobs.suite import FamilySpec, SuiteChecks, SuiteSpec
from machine_core.models.routing import Name, Route, Routing
from machine_core.records.base import Record

MAX_CELLS = 100


class MatrixCell(Record):
    agent: Name | None = Field(None, description="The command that --agent gave, shortened if it is long.")
    instructions: Name | None = Field(None, description="The name of their file. Null for the machine's own.")
    suite: SuiteSpec
    varied: list[Name] = Field(default_factory=list, description="The part of its `map` that other cells do not share.")

    @property
    def key(self) -> str:
        parts = (self.agent, self.suite.model, *self.varied, self.instructions)
        return " · ".join(filter(None, parts)) or self.suite.machine.name


class CellResult(Record):
    key: str
    job: str | None = Field(None, description="Its suite. `GET /matrices/{job}` fills it in.")
    agent: str | None = None
    instructions: str | None
    report: Report = Field(description="Without its cases.")
    cost_per_run: float | None = Field(description="Of the agent, in nanodollars. Null without a price.")
    is_best: bool
    from_best: Difference | None = Field(description="Its p-value is corrected for every pair of cells.")
    on_frontier: bool = Field(description="No other cell is as good and cheaper, or better and as cheap.")


class MatrixReport(Record):
    cells: list[CellResult] = Field(description="The highest mean first, unless a cell has unscaled scores.")


def why_unranked(cells: Iterable[CellResult]) -> str | None:
    unscaled = sorted({name for cell in cells for name in cell.report.unscaled})
    return f"The cells are not ranked. {range_remedy(unscaled)}" if unscaled else None


class MatrixSpec(StagedSpec):
    Result = MatrixReport
    kind: Literal["matrix"] = "matrix"

    machine: Manifest = Field(description="As its author has it.")
    cells: list[MatrixCell] = Field(min_length=2, max_length=MAX_CELLS)
    checks: SuiteChecks | None = None

    @model_validator(mode="after")
    def _can_be_compared(self) -> Self:
        if len({cell.key for cell in self.cells}) < len(self.cells):
            raise ValueError("a model, an agent or an instructions file is named twice; name each once")
        if len({cases.hash for cases in self.case_sets}) > 1:
            raise ValueError("every cell must have the same cases")
        FamilySpec(suites=[cell.suite for cell in self.cells])  # checks the size of them all together
        return self

    def routes(self, routing: Routing) -> list[Route]:
        return [route for cell in self.cells for route in cell.suite.routes(routing)]

    def stages(self) -> Stages[MatrixReport]:
        """All cells go at once, so that a provider's bad hour, or the end of the budget, falls on each alike."""
        reports = yield {cell.key: cell.suite for cell in self.cells}
        for key, report in reports.items():
            if isinstance(report, Failure):
                raise JobFailed(f"{key}: {report.reason}")
        return self.tabulate(reports, {})

    def tabulate(self, reports: Mapping[str, Report], jobs: Mapping[str, str]) -> MatrixReport:
        cells = {cell.key: cell for cell in self.cells}
        # A cell whose scores left their range may be the best of all, so then no cell is ranked.
        can_rank = not any(report.unscaled for report in reports.values())
        means = {key: report.mean for key, report in reports.items() if can_rank and report.mean is not None}
        costs = {key: cost for key in means if (cost := _cost_per_run(reports[key])) is not None}
        ranked = sorted(reports, key=lambda key: (-means.get(key, -1), costs.get(key, math.inf), key))
        outcomes = {key: SuiteOutcome.of(report.cases if can_rank else ()) for key, report in reports.items()}
        # The best is picked after the fact, so any pair of cells could have been the one compared.
        pairs = math.comb(len(self.cells), 2)

        def is_beaten(key: str) -> bool:
            own = means[key], -costs[key]
            others = ((means[other], -costs[other]) for other in costs)
            return any(other != own and other[0] >= own[0] and other[1] >= own[1] for other in others)

        return MatrixReport(
            cells=[
                CellResult(
                    key=key,
                    job=jobs.get(key),
                    agent=cells[key].agent,
                    instructions=cells[key].instructions,
                    report=reports[key].model_copy(update={"cases": []}),
                    cost_per_run=_cost_per_run(reports[key]) if reports[key].graded else None,
                    is_best=key == ranked[0] and key in means,
                    from_best=None if key == ranked[0] else difference(outcomes[ranked[0]], outcomes[key], pairs),
                    on_frontier=key in costs and not is_beaten(key),
                )
                for key in ranked
            ]
        )


def _cost_per_run(report: Report) -> float | None:
    runs = sum(report.stop_reasons.values())
    return (
        report.agent_cost / runs if runs and {report.model, *report.cost_by_model}.isdisjoint(report.unpriced) else None
    )
