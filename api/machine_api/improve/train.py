"""Getting a workspace's machines ready to be exported or trained."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from machine_api.client import CaseChoice, Client, JobOptions
from machine_api.improve import gate
from machine_core.definition.capture import lineage
from machine_core.improve.train.example_sets import as_cases, read_examples
from machine_core.improve.train.finetune import FinetuneSpec, Hyperparameters
from machine_core.improve.train.job import TrainSpec, require_model_file
from machine_core.improve.train.selection import ScoredRun, examples_for
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX
from machine_core.models.rendering.example import Example
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money
from machine_core.records.text import plural
from machine_workers.store.database.pages import every


@dataclass(frozen=True)
class TrainOptions:
    samples: int = 4
    trials: int | None = None
    any_model: bool = False
    source: str | None = None
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    early_stop: bool | None = None


def examples(
    client: Client, name: str, *, source: str | None = None, min_score: float = 1, since: float = 0, best: bool = False
) -> Iterator[Example]:
    """A machine's good runs or, as its own, those of its ancestor `source`. Newest first."""
    workspace = client.workspace
    machine = workspace.load(name).machine
    source = _source(client, machine.name, source)
    owners = (owner for owner in {machine.name, source} if workspace.case_file(owner, held_out=True))
    held_out = [case for owner in owners for case in workspace.cases(owner, held_out=True)]

    def good_runs() -> Iterator[ScoredRun]:
        fetch = client.service.training.good_runs
        return every(lambda cursor: fetch(workspace.project, source, min_score, since, cursor))

    return examples_for(machine, good_runs, held_out, best=best)


def train_spec(client: Client, name: str, how: TrainOptions, options: JobOptions) -> tuple[TrainSpec, list[str]]:
    """The job, and what to tell whoever is about to pay for it. Refuses what could not be finished."""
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
        live=setup.live.manifest,
        source=source,
        sampling=sampling,
        any_model=how.any_model,
        hyperparameters=how.hyperparameters,
        held_out=setup.cases,
        trials=setup.trials,
    )
    plan = client.service.training.plan(client.request(spec, options))
    cost = "an unknown amount" if plan.cost is None else f"about {format_money(plan.cost)}"
    basis = f"going by {plural(plan.based_on, 'earlier run')}" if plan.based_on else "if its runs are short"
    return spec, [*setup.notices, f"Training {plan.base_model} and measuring it will cost {cost}, {basis}."]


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
