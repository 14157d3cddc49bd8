"""The tools that spend money. Each rule is kept here, whatever the model has been told."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from machine_api.cli.formats import progress_line
from machine_api.client import CaseChoice, Client, JobOptions
from machine_api.improve.specialize import SpecializeOptions, specialize_spec, write_child
from machine_api.improve.train import TrainOptions, train_spec
from machine_core import MachineError, tool
from machine_core.definition.person import Person
from machine_core.improve.specialize.job import HOLDOUT_CASES, TRAIN_CASES, Specialized
from machine_core.kinds import AnySpec
from machine_core.records.base import Record
from machine_core.records.errors import describe
from machine_core.records.money import format_money, parse_amount
from machine_core.stats.power import power_notice
from machine_workers.store.scheduling.progress import Job

from .consent import consent_problem

CAP_VARIABLE = "MACHINIST_MAX_BUDGET"
NOTHING_DONE = "Nothing was done: this is a suite, not a chat, and here no tool spends or changes anything."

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
    train_cases: int = TRAIN_CASES,
    holdout_cases: int = HOLDOUT_CASES,
) -> str:
    """Have a model write a child machine for a focus, with checked cases. Needs consent. The child needs `approve`."""
    if person is None:
        return NOTHING_DONE
    client: Client = person.client
    how = SpecializeOptions(focus, slug, author_model, train_cases, holdout_cases)
    spec, options = specialize_spec(client, parent, how, allowed_options(person, budget))

    def written(job: Job, result: Specialized) -> dict[str, Any]:
        write_child(client.workspace, job, result)
        held_out = result.cases.holdout if result.cases else holdout_cases
        power = power_notice(held_out, client.workspace.config.defaults.trials)
        child = result.child.model_dump(include={"name", "intent", "criteria"})
        return child | result.model_dump(include={"doubts", "cases"}) | {"power": power, "approved": False}

    return carry_out(person, spec, options, written)


@tool
def rehearse(name: str, budget: Budget, person: Person | None, trials: Annotated[int, Field(ge=1)] = 1) -> str:
    """Run and grade a machine on its training cases, for evidence and for runs to train on. Needs consent."""
    if person is None:
        return NOTHING_DONE
    options = allowed_options(person, budget)
    spec = person.client.suite_spec(name, CaseChoice(), trials)
    return carry_out(person, spec, options, figures)


@tool
def train(
    name: str, budget: Budget, person: Person | None, samples: Annotated[int, Field(ge=0)] = TrainOptions.samples
) -> str:
    """Fine-tune a machine on its good runs, after `samples` new runs of each training case, and put the result before
    the gate as a candidate for `commit`. Needs consent."""
    if person is None:
        return NOTHING_DONE
    options = allowed_options(person, budget)
    spec, notices = train_spec(person.client, name, TrainOptions(samples=samples), options)
    for notice in notices:
        person.tell(notice)
    return carry_out(person, spec, options, figures)


def allowed_options(person: Person, budget: float) -> JobOptions:
    """The job goes where the chat's own calls go, but on the machine's own model."""
    cap = parse_amount(os.environ.get(CAP_VARIABLE) or "10")
    if parse_amount(str(budget)) > cap:
        raise MachineError(f"Nothing was started. One call may spend at most {format_money(cap)} ({CAP_VARIABLE}).")
    if problem := consent_problem(person.messages, budget):
        raise MachineError(f"Nothing was started. {problem} Quote a budget in dollars, and wait for their answer.")
    models = person.models.model_copy(update={"model": None, "effort": None, "price_as": None})
    return JobOptions(models, budget=str(budget))


def carry_out(person: Person, spec: AnySpec, options: JobOptions, summary: Callable[[Job, Any], Any]) -> str:
    """Once the job is submitted this gives no error, since an error would leave the consent unused."""
    client: Client = person.client
    job = client.submit(spec, options)
    try:
        job = client.wait(job.job, progress_teller(person))
        result = client.service.jobs.result(job.job).parsed()
        outcome = {"status": job.status, "reason": job.reason, "errors": job.errors, "spent_usd": job.spent_usd}
        return json.dumps({"job": job.job, **outcome, "result": result and summary(job, result)}, ensure_ascii=False)
    except Exception as error:
        return f"Job {job.job} was started, and may have spent its budget. Then: {describe(error)}"
    finally:
        if not job.at_rest:  # the person stopped us
            with suppress(MachineError):
                client.service.jobs.pause(job.job)


def progress_teller(person: Person) -> Callable[[Job], None]:
    due = 0.0

    def tell(job: Job) -> None:
        nonlocal due
        if job.at_rest or time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            person.tell(f"{job.kind} {job.job}: {job.status} · {progress_line(job)}")

    return tell


def figures(job: Job, result: Record) -> Any:
    return without_cases(result.model_dump(mode="json"))


def without_cases(result: Any) -> Any:
    """Held-out cases must not reach whoever chooses the next change."""
    if not isinstance(result, dict):
        return result
    return {key: without_cases(value) for key, value in result.items() if key != "cases" or isinstance(value, int)}
