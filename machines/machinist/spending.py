"""The tools that spend money. Each asks the person first, whatever the model has been told."""

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import ROUND_UP, Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from machine_api.sdk import Job, JobHandle, connection_of, format_progress
from machine_core import MachineError, Person, tool

from .asking import quoted, require_person, require_yes

CAP_VARIABLE = "MACHINIST_MAX_BUDGET"

Budget = Annotated[float, Field(gt=0, allow_inf_nan=False, description="The most to spend, in dollars.")]

_SECONDS_BETWEEN_LINES = 5


@tool
def specialize(
    parent: str,
    focus: str,
    budget: Budget,
    person: Person | None,
    slug: str | None = None,
    author_model: str | None = None,
    train_cases: int | None = None,
    holdout_cases: int | None = None,
) -> str:
    """Have a model write a child machine for a focus, with checked cases, if the person agrees. It needs `approve`."""
    person = require_person(person)
    connection = connection_of(person)
    machine, author = connection.load(parent), f" with {quoted(author_model)}" if author_model else ""
    require_consent(person, f"Write a child of {machine.name} for {quoted(focus)}{author}", budget)
    job = machine.specialize(
        focus, slug=slug, author_model=author_model, train_cases=train_cases, holdout_cases=holdout_cases, budget=budget
    )

    def written(result: Any) -> Any:
        job.write_child()
        child = result.child.model_dump(include={"name", "intent", "criteria"})
        power = result.cases and connection.power(result.cases.holdout)
        return child | result.model_dump(include={"doubts", "cases"}) | {"power": power, "approved": False}

    return see_through(person, job, written)


@tool
def rehearse(name: str, budget: Budget, person: Person | None, trials: Annotated[int, Field(ge=1)] = 1) -> str:
    """Run and grade a machine on its training cases, for evidence and for runs to train on, if the person agrees."""
    person = require_person(person)
    machine = connection_of(person).load(name)
    require_consent(person, f"Run and grade {machine.name} on its training cases", budget)
    return see_through(person, machine.suite(trials=trials, budget=budget), figures)


@tool
def train(name: str, budget: Budget, person: Person | None, samples: Annotated[int, Field(ge=0)] = 4) -> str:
    """Fine-tune a machine on its good runs, after `samples` new runs of each training case, and put the result before
    the gate as a candidate for `commit`, if the person agrees."""
    person = require_person(person)
    machine = connection_of(person).load(name)
    require_consent(person, f"Fine-tune {machine.name} and put it before the gate", budget)
    return see_through(person, machine.train(samples=samples, budget=budget), figures)


def require_consent(person: Person, job: str, budget: float) -> None:
    cap = (os.environ.get(CAP_VARIABLE) or "10").strip().removeprefix("$")
    if not re.fullmatch(r"\d*\.?\d+", cap):
        raise MachineError(f"Nothing was started. Set {CAP_VARIABLE} to an amount in dollars, such as 10.")
    if budget > float(cap):
        raise MachineError(f"Nothing was started. One call may spend at most ${float(cap):.2f} ({CAP_VARIABLE}).")
    most = Decimal(str(budget)).quantize(Decimal("0.01"), ROUND_UP)
    require_yes(person, f"{job}, for at most ${most}?")


def see_through(person: Person, handle: JobHandle[Any], summary: Callable[[Any], Any]) -> str:
    """The job has started, so this gives no error: the model would take one to mean that nothing was spent."""
    job = None
    try:
        for notice in handle.notices:
            person.tell(notice)
        job, result = handle.follow(progress_teller(person)), handle.result()
        outcome = {"status": job.status, "reason": job.reason, "errors": job.errors, "spent_usd": job.spent_usd}
        return json.dumps({"job": job.job, **outcome, "result": result and summary(result)}, ensure_ascii=False)
    except Exception as error:
        return f"Job {handle.id} was started, and may have spent its budget. Then: {error}"
    finally:
        if job is None:  # the person stopped us
            with suppress(MachineError):
                handle.pause()


def progress_teller(person: Person) -> Callable[[Job], None]:
    due = 0.0

    def tell(job: Job) -> None:
        nonlocal due
        if job.at_rest or time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            person.tell(f"{job.kind} {job.job}: {job.status} · {format_progress(job)}")

    return tell


def figures(result: BaseModel) -> Any:
    return without_cases(result.model_dump(mode="json"))


def without_cases(result: Any) -> Any:
    """Held-out cases must not reach whoever chooses the next change."""
    if not isinstance(result, dict):
        return result
    return {key: without_cases(value) for key, value in result.items() if key != "cases" or isinstance(value, int)}
