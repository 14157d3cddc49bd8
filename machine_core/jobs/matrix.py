"""A matrix runs one machine on the same cases, under each of several models, agents and instructions."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.jobs.diff import Difference, SuiteOutcome, difference
from machine_core.jobs.report import Report, range_remedy
from machine_core.jobs.spec import Failure, JobFailed, JobSpec, StagedSpec, Stages
from machine_core.jobs.suite import FamilySpec, SuiteChecks, SuiteSpec
from machine_core.models.options import Name
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.stats.stopping import race_looks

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
    cost_per_run: float | None = Field(description="The agent's nanodollars, as listed. Null without a price.")
    is_best: bool
    from_best: Difference | None = Field(
        description="p is corrected for every pair of cells, and every look of a race."
    )
    on_frontier: bool = Field(description="No other cell is as good and cheaper, or better and as cheap.")
    dropped_after: int | None = Field(None, description="How many runs it had made when a race dropped it.")


class MatrixReport(Record):
    cells: list[CellResult] = Field(description="The best first, unless a cell has unscaled scores.")
    is_race: bool = False

    @property
    def undecided(self) -> list[str]:
        """Name the cells that a race has left and that the table does not tell from the best, if there are several."""
        gaps = {cell.key: cell.from_best for cell in self.cells if self.is_race and not cell.dropped_after}
        keys = [key for key, gap in gaps.items() if not (gap and gap.is_significant)]
        return keys if len(keys) > 1 else []


def why_unranked(cells: Iterable[CellResult]) -> str | None:
    unscaled = sorted({name for cell in cells for name in cell.report.unscaled})
    return f"The cells are not ranked. {range_remedy(unscaled)}" if unscaled else None


class MatrixSpec(StagedSpec):
    Result = MatrixReport
    kind: Literal["matrix"] = "matrix"

    machine: Manifest = Field(description="As its author has it.")
    cells: list[MatrixCell] = Field(min_length=2, max_length=MAX_CELLS)
    checks: SuiteChecks | None = None
    race: bool = Field(False, description="Drop each cell once it is clearly behind.")

    @model_validator(mode="after")
    def _can_be_compared(self) -> Self:
        if len({cell.key for cell in self.cells}) < len(self.cells):
            raise ValueError("a model, an agent or an instructions file is named twice; name each once")
        if len({cases.hash for cases in self.case_sets}) > 1:
            raise ValueError("every cell must have the same cases")
        if self.race and len({cell.suite.trials for cell in self.cells}) > 1:
            raise ValueError("every cell of a race must have the same trials")
        FamilySpec(suites=[cell.suite for cell in self.cells])  # checks the size of them all together
        return self

    def routes(self, routing: Routing) -> list[Route]:
        return [route for cell in self.cells for route in cell.suite.routes(routing)]

    @property
    def suites(self) -> dict[str, SuiteSpec]:
        return {cell.key: cell.suite.model_copy(update={"in_race": self.race}) for cell in self.cells}

    def stages(self) -> Stages[MatrixReport]:
        """All cells go at once, so that a provider's bad hour, or the end of the budget, falls on each alike."""
        reports = yield self.suites
        for key, report in reports.items():
            if isinstance(report, Failure):
                raise JobFailed(f"{key}: {report.reason}")
        return self.tabulate(reports, {})

    def tabulate(self, reports: Mapping[str, Report], jobs: Mapping[str, str]) -> MatrixReport:
        cells = {cell.key: cell for cell in self.cells}
        # A cell whose scores left their range may be the best of all, so then no cell is ranked.
        can_rank = not any(report.unscaled for report in reports.values())
        means = {key: report.mean for key, report in reports.items() if can_rank and report.mean is not None}
        costs = {key: cost for key in means if (cost := reports[key].cost_per_run) is not None}
        merits = _merits(reports, means)
        cheapest_first = sorted(reports, key=lambda key: (costs.get(key, math.inf), key))
        ranked = sorted(cheapest_first, key=lambda key: merits.get(key, (False, -math.inf)), reverse=True)
        outcomes = {key: SuiteOutcome.of(report.cases if can_rank else ()) for key, report in reports.items()}
        # The best is picked after the fact, so any pair of cells could have been the one compared.
        pairs = math.comb(len(self.cells), 2) * (len(race_looks(self.cells[0].suite.planned)) if self.race else 1)

        def is_beaten(key: str) -> bool:
            own = merits[key], -costs[key]
            others = ((merits[other], -costs[other]) for other in costs)
            return any(other != own and other[0] >= own[0] and other[1] >= own[1] for other in others)

        return MatrixReport(
            is_race=self.race,
            cells=[
                CellResult(
                    key=key,
                    job=jobs.get(key),
                    agent=cells[key].agent,
                    instructions=cells[key].instructions,
                    report=reports[key].model_copy(update={"cases": []}),
                    cost_per_run=reports[key].cost_per_run if reports[key].graded else None,
                    is_best=key == ranked[0] and key in means,
                    from_best=None if key == ranked[0] else difference(outcomes[ranked[0]], outcomes[key], pairs),
                    on_frontier=key in costs and not is_beaten(key),
                    dropped_after=reports[key].planned if reports[key].was_dropped else None,
                )
                for key in ranked
            ],
        )


def suites_in(spec: JobSpec) -> dict[str, SuiteSpec]:
    """Give those of a suite, a family or a matrix, by their jobs' keys. Any other kind, such as the gate, has none."""
    if isinstance(spec, MatrixSpec):
        suites = spec.suites
    elif isinstance(spec, FamilySpec):
        suites = {suite.machine.name: suite for suite in spec.suites}
    else:
        suites = {"": spec} if isinstance(spec, SuiteSpec) else {}
    return suites if all(suite.kind == "suite" for suite in suites.values()) else {}


def _merits(reports: Mapping[str, Report], means: Mapping[str, float]) -> dict[str, tuple[bool, float]]:
    """A dropped cell's few cases may have been easy. So it comes after those left, by its gap to the best on them."""
    merits = {key: (not reports[key].was_dropped, mean) for key, mean in means.items()}
    if dropped := [key for key in means if reports[key].was_dropped]:
        best = max(sorted(merits), key=merits.__getitem__)
        of_best = {case.id: case.mean for case in reports[best].case_figures()}
        for key in dropped:
            gaps = [case.mean - of_best[case.id] for case in reports[key].case_figures() if case.id in of_best]
            merits[key] = False, fmean(gaps or [-1])
    return merits
