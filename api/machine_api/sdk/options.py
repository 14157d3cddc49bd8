"""The command line's options, as keywords."""

from typing import TypedDict

from machine_api.client import JobOptions
from machine_api.service.jobs import Priority
from machine_core.models.routing import ModelOptions
from machine_core.records.errors import MachineError, checked


class Options(TypedDict, total=False):
    harness: str
    provider: str
    base_url: str
    model: str
    effort: str
    temperature: float
    judge_model: str
    judge_effort: str
    price_as: str
    budget: float | str  # dollars, or "none"
    concurrency: int
    label: str
    priority: Priority


def job_options(*layers: Options) -> JobOptions:
    """Later layers replace what earlier ones say."""
    given = Options()
    for layer in layers:
        given |= layer
    if unknown := given.keys() - Options.__optional_keys__:
        raise MachineError(f"There is no option {min(unknown)!r}. There are: {', '.join(Options.__annotations__)}.")
    budget = given.get("budget")
    with checked():
        return JobOptions(
            ModelOptions.model_validate(given),
            None if budget is None else str(budget),
            given.get("concurrency"),
            given.get("label"),
            priority=given.get("priority"),
        )
