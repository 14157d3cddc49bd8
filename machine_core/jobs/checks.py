"""A suite is stored with what its result is held to, so that a resumed suite is held to the same."""

from pathlib import Path

from pydantic import Field

from machine_core.jobs.report import Report
from machine_core.records.base import Record
from machine_core.stats.agreement import passes


class SuiteChecks(Record):
    min_pass_rate: float | None = Field(None, ge=0, le=1, description="Exit 1 below this pass rate.")
    min_mean: float | None = Field(None, ge=0, le=1, description="Exit 1 below this mean score.")
    baseline: str | Path | None = Field(None, description="Exit 1 if worse than this suite's job, or file of results.")
    max_regressions: int | None = Field(None, ge=0, description="Exit 1 above so many. By default, 0.")
    junit: Path | None = Field(None, description="Write a JUnit XML report.")
    out: Path | None = Field(None, description="Write every run to a .csv, .jsonl or .parquet file.")
    by: list[str] = Field([], description="Give the figures for each value of this column. Repeatable.")

    def shortfalls(self, report: Report) -> list[str]:
        figures = {"pass rate": (report.pass_rate, self.min_pass_rate), "mean": (report.mean, self.min_mean)}
        return [
            f"The {name} of {report.machine} is {value:.6g}, below {least:g}."
            for name, (value, least) in figures.items()
            if value is not None and least is not None and not passes(value, least)
        ]
