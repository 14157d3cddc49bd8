"""Getting a workspace's machines ready to be exported or trained."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from machine_api.client import CaseChoice, Client, JobOptions
from machine_api.improve import gate
from machine_api.service.records import every
from machine_api.workspace.case_files import own_cases
from machine_core.definition.capture import lineage
from machine_core.definition.machine import Machine
from machine_core.improve.gate.overlap import fingerprint, identity
from machine_core.improve.train.example_sets import as_cases, read_examples
from machine_core.improve.train.finetune import FinetuneSpec, Hyperparameters
from machine_core.improve.train.job import RlMethod, TrainPlan, TrainSpec, require_model_file
from machine_core.improve.train.rl.data import Loss
from machine_core.improve.train.rl.steps import RlSettings
from machine_core.improve.train.selection import ScoredRun, examples_for
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX
from machine_core.models.rendering.example import Example
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money
from machine_core.records.text import plural

Method = Literal["supervised", "rl"]

_VALIDATION_SHARE, _MOST_VALIDATION_CASES = 5, 100
_FEWEST_STEPS = 10


@dataclass(frozen=True)
class RlOptions:
    """What is None gets its default."""

    steps: int | None = None
    group_size: int | None = None
    cases_per_step: int | None = None
    loss: Loss | None = None
    rank: int | None = None
    learning_rate: float | None = None
    from_base: bool = False


@dataclass(frozen=True)
class TrainOptions:
    samples: int = 4
    trials: int | None = None
    any_model: bool = False
    source: str | None = None
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    early_stop: bool | None = None
    rl: RlOptions | None = None

    @classmethod
    def of(cls, method: Method, trials: int | None = None, early_stop: bool | None = None, **options: Any) -> Self:
        """From options of either method, of which those that were not given are None or False."""
        if method not in get_args(Method):
            raise MachineError(f"There is no method {method!r}. Choose one of: {', '.join(get_args(Method))}.")
        given = {name: value for name, value in options.items() if value is not None and value is not False}
        rl, lora = RlOptions.__annotations__, Hyperparameters.model_fields
        known = rl if method == "rl" else {*lora, "samples", "any_model", "source"}
        if unknown := [name for name in given if name not in known]:
            flag = "from" if unknown[0] == "source" else unknown[0].replace("_", "-")
            raise MachineError(f"--{flag} is not an option of --method {method}. Leave it out, or change the method.")
        if method == "rl":
            return cls(samples=0, trials=trials, early_stop=early_stop, rl=RlOptions(**given))
        hyperparameters = Hyperparameters(**{name: given.pop(name) for name in lora if name in given})
        return cls(trials=trials, early_stop=early_stop, hyperparameters=hyperparameters, **given)


def examples(
    client: Client, name: str, *, source: str | None = None, min_score: float = 1, since: float = 0, best: bool = False
) -> Iterator[Example]:
    """A machine's good runs or, as its own, those of its ancestor `source`. Newest first."""
    workspace = client.workspace
    machine = workspace.load(name).machine
    source = _source(client, machine.name, source)
    held_out = [case for owner in {machine.name, source} for case in own_cases(workspace, owner, held_out=True)]

    def good_runs() -> Iterator[ScoredRun]:
        fetch = client.service.training.good_runs
        return every(lambda cursor: fetch(workspace.project, source, min_score, since, cursor))

    return examples_for(machine, good_runs, held_out, best=best)


def train_spec(client: Client, name: str, how: TrainOptions, options: JobOptions) -> tuple[TrainSpec, list[str]]:
    """Machines of release 0.1.0 import this."""
    spec, _, notices = planned_training(client, name, how, options)
    return spec, notices


def planned_training(
    client: Client, name: str, how: TrainOptions, options: JobOptions
) -> tuple[TrainSpec, TrainPlan, list[str]]:
    """The job, its likely cost, and what to tell whoever is about to pay. Refuses what could not be finished."""
    workspace = client.workspace
    name = workspace.resolve(name)
    source = _source(client, name, how.source)
    if not workspace.case_file(name, held_out=True):
        raise MachineError(
            f"{name} has no held-out cases, so nothing could show that training helped. "
            f"Write {workspace.machines / name / 'holdout.json'}, with cases that are not in cases.json."
        )
    loaded = workspace.load(name)
    require_model_file(loaded.snapshot, loaded.machine.model)
    sampling = client.suite_spec(source, CaseChoice(), how.samples) if how.samples else None
    setup = gate.prepare(client, name, CaseChoice(), how.trials, early_stop=how.early_stop)
    spec = TrainSpec(
        current=setup.current.manifest,
        live=setup.live,
        live_trial=setup.live_trial,
        source=source,
        sampling=sampling,
        any_model=how.any_model,
        hyperparameters=how.hyperparameters,
        held_out=setup.cases,
        trials=setup.trials,
        rl=how.rl and _rl_method(client, loaded.machine, setup.not_held_out(workspace.cases(name)), how.rl),
    )
    plan = client.service.training.plan(client.request(spec, options))
    cost = "an unknown amount" if plan.cost is None else f"about {format_money(plan.cost)}"
    basis = f"going by {plural(plan.based_on, 'earlier run')}" if plan.based_on else "if its runs are short"
    model = plan.start.model if plan.start else plan.base_model
    notices = [*setup.notices, *([_described(spec.rl)] if spec.rl else [])]
    return spec, plan, [*notices, f"Training {model} and measuring it will cost {cost}, {basis}."]


def _rl_method(client: Client, machine: Machine, training: list[Case], how: RlOptions) -> RlMethod:
    """Split by what cases say and not by their order, so that a repeated case never lands on both sides."""
    different = {identity(case): case for case in training}
    cases = sorted(different.values(), key=lambda case: (hashlib.sha256(fingerprint(case)).digest(), identity(case)))
    if len(cases) < 2:
        raise MachineError("Reinforcement learning needs at least two training cases that are not held out. Add more.")
    validating = min(math.ceil(len(cases) / _VALIDATION_SHARE), _MOST_VALIDATION_CASES)
    validation, cases = cases[:validating], cases[validating:]
    given = {name: value for name, value in vars(how).items() if value is not None and name != "from_base"}
    each = min(RlSettings(**{"steps": 1, **given}).cases_per_step, len(cases))
    settings = RlSettings(**{"steps": max(len(cases) // each, _FEWEST_STEPS), **given, "cases_per_step": each})
    return RlMethod(
        cases=client.upload_cases(cases, graded_by=machine),
        validation=client.upload_cases(validation, graded_by=machine),
        settings=settings,
        from_base=how.from_base,
    )


def _described(rl: RlMethod) -> str:
    how = rl.settings
    return (
        f"{plural(how.steps, 'step')}, each of {how.group_size} rollouts on {how.cases_per_step:,} of "
        f"{plural(rl.cases.size, 'case')}. Another {rl.validation.size:,} only choose the checkpoint."
    )


def finetune_spec(
    client: Client, file: Path, hyperparameters: Hyperparameters, options: JobOptions
) -> tuple[FinetuneSpec, JobOptions]:
    model = options.models.model
    if not model or model.startswith(CHECKPOINT_PREFIX):
        raise MachineError("Name the base model to train, as in --model Qwen/Qwen3-8B. `machine prices` lists some.")
    options = replace(options, models=options.models.model_copy(update={"harness": options.models.harness or "tinker"}))
    uploaded = client.upload_cases(as_cases(read_examples(file)))
    spec = FinetuneSpec(model=model, examples=uploaded, hyperparameters=hyperparameters)
    client.service.training.plan(client.request(spec, options))
    return spec, options


def _source(client: Client, name: str, typed: str | None) -> str:
    source = client.workspace.resolve(typed) if typed else name
    if source not in lineage(name):
        raise MachineError(f"--from names an ancestor of {name}, and {source} is not one. `machine tree` shows them.")
    return source
