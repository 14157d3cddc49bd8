"""A sample of an Inspect task is a case, and what Inspect made of it goes on the run. Only Inspect reads their JSON."""

from typing import Any

from pydantic import Field

from machine_core.records.base import Record

OWN_MODEL = "(model)"  # A task asks by this name for the model that is measured.
GRADER = "grader"  # Inspect's usual role for a judge. Mapping it also moves any judge that a scorer names.
DEFAULT_JUDGE = "(scorer)"  # A scorer's calls go to the route of this name if they ask for no model.


class InspectSample(Record):
    body: str = Field(description="Inspect's `Sample`, as JSON or, where that would change it, as a pickle.")
    packages: dict[str, str] = Field(description="The versions of Inspect and of the task's package that read it.")


class InspectScore(Record):
    value: Any = Field(description="As its scorer gave it. Null stands for NaN, by which a scorer gives no verdict.")
    explanation: str = ""


class InspectResult(Record):
    scorers: dict[str, bool] = Field(description="Whether the task declares that each one's scores run from 0 to 1.")
    scores: dict[str, InspectScore] = Field(default_factory=dict)
    scorer_fault: str | None = None
    for_metrics: str = Field("", description="All that the task's metrics are given of this sample.")
    log: str = Field("", description="Inspect's `EvalSample` as JSON, condensed as in its logs.")
    spec: str = Field("", description="The part of Inspect's `EvalSpec` that only the task knows, as JSON.")

    @property
    def lacks_a_verdict(self) -> bool:
        return bool(self.scorer_fault) or any(score.value is None for score in self.scores.values())


class TaskScore(Record):
    """This holds the task's own metrics for one score under one reducer, as Inspect's `EvalScore` does."""

    name: str
    scorer: str
    reducer: str | None = None
    scored_samples: int | None = None
    unscored_samples: int | None = None
    metrics: dict[str, float | None]

    @property
    def by_name(self) -> dict[str, float | None]:
        return {"/".join(filter(None, (self.name, self.reducer, name))): value for name, value in self.metrics.items()}
