"""These operations fine-tune a model, and write a machine's good runs as training data."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from machine_api import formats
from machine_api.client import Client
from machine_api.operations.case_choice import CaseSplit
from machine_api.operations.gate import GateSetup, prepare_gate
from machine_api.options import DryRun, Flag, JobOptions, MachineName, Options, Since
from machine_api.service.records import Job, every
from machine_api.workspace.case_files import own_cases
from machine_core.definition.snapshot import lineage
from machine_core.improve.gate.compare import fingerprint, identity
from machine_core.improve.train.examples import as_cases, examples_for, read_examples
from machine_core.improve.train.finetune import FinetuneSpec, Hyperparameters, TrainPlan
from machine_core.improve.train.job import RlMethod, TrainOptions, TrainSpec, require_model_file
from machine_core.improve.train.rl.steps import FEWEST_STEPS, RlSettings
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX
from machine_core.models.rendering.example import Example
from machine_core.records.base import new_id
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_TRIALS_PER_CASE
from machine_core.records.money import format_money
from machine_core.records.text import plural

_VALIDATION_SHARE, _MOST_VALIDATION_CASES = 5, 100


Source = Annotated[
    str | None, Flag("--from"), Field(description="Use the good runs of this ancestor instead of the machine's own.")
]


class LoraOptions(Hyperparameters):
    learning_rate: Annotated[float, Flag("--rate --learning-rate")] = Field(
        Hyperparameters().learning_rate,
        gt=0,
        le=1,
        validation_alias=AliasChoices("learning_rate", "rate"),
        description="Set the learning rate. The default is 0.0003, which decays towards 0. With rl, the default is a "
        "constant 0.00004.",
    )


class Train(TrainOptions, LoraOptions, RlSettings, CaseSplit, JobOptions):
    """The trained model becomes a candidate. If it passes the gate, `machine commit` makes it live. Otherwise the
    command exits with code 1."""

    name: MachineName
    method: Literal["supervised", "rl"] = Field(
        "supervised",
        description="Choose supervised to imitate good runs, or rl to learn with the rubric's score as the reward.",
    )
    samples: int = Field(
        4,
        ge=0,
        le=MAX_TRIALS_PER_CASE,
        description="Run each training case this many times to collect examples. With 0, only stored runs are used.",
    )
    from_parent: Source = None
    from_base: bool = Field(
        False, description="With rl, start from the base model instead of the machine's checkpoint."
    )
    dry_run: DryRun = False

    def perform(self, client: Client) -> Job | TrainPlan:
        """Refuse what could not be finished, and say what the rest will cost."""
        self._require_options_of_method()
        workspace, is_rl = client.workspace, self.method == "rl"
        name = workspace.resolve(self.name)
        source = _source(client, name, self.from_parent)
        self.require_held_out(client, name)
        loaded = workspace.load(name)
        require_model_file(loaded.snapshot, loaded.machine.model)
        is_sampled = self.samples and not is_rl
        sampling = self.training.suite(client, workspace.load(source), self.samples) if is_sampled else None
        gate = prepare_gate(client, name, self.held_out, self.trials, self.min_z)
        spec = TrainSpec(
            current=gate.current.manifest,
            live=gate.live,
            live_trial=gate.live_trial,
            source=source,
            sampling=sampling,
            hyperparameters=Hyperparameters(**{} if is_rl else self.given(Hyperparameters)),
            held_out=gate.cases,
            rl=self._rl_method(client, gate) if is_rl else None,
            **self.given(TrainOptions),
        )
        plan = client.service.training.plan(client.request(spec, self))
        cost = "an unknown amount" if plan.cost is None else f"about {format_money(plan.cost)}"
        basis = f"going by {plural(plan.based_on, 'earlier run')}" if plan.based_on else "if its runs are short"
        model = plan.start.model if plan.start else plan.base_model
        client.notify(f"Training {model} and measuring it will cost {cost}, {basis}.")
        return plan if self.dry_run else client.submit(spec, self)

    def _require_options_of_method(self) -> None:
        rl = {*RlSettings.model_fields, "from_base"}
        supervised = {*Hyperparameters.model_fields, "samples", "any_model", "from_parent"}
        others = (supervised - rl if self.method == "rl" else rl - supervised) & self.model_fields_set
        if wrong := [name for name in others if getattr(self, name) is not False]:
            flag = min(wrong).removesuffix("_parent").replace("_", "-")
            raise MachineError(
                f"--{flag} is not an option of --method {self.method}. Leave it out, or change the method."
            )
        if (self.cases or self.limit) and not self.samples:
            raise MachineError("--samples 0 makes no runs, so it would not use --cases or --limit. Leave one out.")

    def _rl_method(self, client: Client, gate: GateSetup) -> RlMethod:
        """Split by what cases say and not by their order, so that a repeated case never lands on both sides."""
        machine = gate.current.machine
        different = {
            identity(case): case for case in gate.not_held_out(client, self.training.read(client, machine.name))
        }
        cases = sorted(
            different.values(), key=lambda case: (hashlib.sha256(fingerprint(case)).digest(), identity(case))
        )
        if len(cases) < 2:
            raise MachineError(
                "Reinforcement learning needs at least two training cases that are not held out. Add more."
            )
        validating = min(math.ceil(len(cases) / _VALIDATION_SHARE), _MOST_VALIDATION_CASES)
        validation, cases = cases[:validating], cases[validating:]
        each = min(self.cases_per_step, len(cases))
        one_pass = {"steps": max(len(cases) // each, FEWEST_STEPS)}
        settings = RlSettings(**one_pass | self.given(RlSettings) | {"cases_per_step": each})
        client.notify(
            f"{plural(settings.steps, 'step')}, each of {settings.group_size} rollouts on {each:,} of "
            f"{plural(len(cases), 'case')}. Another {len(validation):,} only choose the checkpoint."
        )
        return RlMethod(
            cases=client.upload_cases(cases, graded_by=machine),
            validation=client.upload_cases(validation, graded_by=machine),
            settings=settings,
            from_base=self.from_base,
        )


class Finetune(LoraOptions, JobOptions):
    """The command trains the base model that --model names. It does not measure the result."""

    arguments = ("file",)

    file: Path = Field(description="Give a JSON Lines file of chats, such as `machine export` writes.")

    def perform(self, client: Client) -> Job:
        if not self.model or self.model.startswith(CHECKPOINT_PREFIX):
            raise MachineError(
                "Name the base model to train, as in --model Qwen/Qwen3-8B. `machine prices` lists some."
            )
        models = self.models.model_copy(update={"harness": self.harness or "tinker"})
        spec = FinetuneSpec(
            model=self.model,
            examples=client.upload_cases(as_cases(read_examples(self.file))),
            hyperparameters=Hyperparameters(**self.given(Hyperparameters)),
        )
        client.service.training.plan(client.request(spec, self, models))
        return client.submit(spec, self, models)


class Export(Options):
    """The examples are chats in JSON Lines, newest first, with the machine's current instructions. A run that is marked
    good is written whatever its score. Runs on held-out cases, echo runs, and runs whose last mark is bad or a
    correction are never written."""

    name: MachineName
    out: Path | None = Field(None, description="Write to this file. The default is stdout.")
    min_score: float = Field(1, ge=0, le=1, description="Write only the runs that have at least this score.")
    best: bool = Field(False, description="Write only the best run of each case.")
    since: Since = None
    tree: bool = Field(False, description="Also write the runs of the machine's descendants.")
    from_parent: Source = None
    per_turn: bool = Field(False, description="Write one example for each reply. The example ends with that reply.")

    def perform(self, client: Client) -> Iterator[str] | int:
        """Give the lines, or with `out` the number of them that were written."""
        names = client.workspace.family(self.name) if self.tree else [self.name]
        examples: Iterable[Example] = chain.from_iterable([self._examples(client, name) for name in names])
        if self.per_turn:
            examples = (turn for example in examples for turn in example.turns())
        lines = (example.to_json() + "\n" for example in examples)
        return _write_lines(lines, self.out) if self.out else lines

    def _examples(self, client: Client, name: str) -> Iterator[Example]:
        workspace, oldest = client.workspace, formats.parse_since(self.since)
        machine = workspace.load(name).machine
        source = _source(client, machine.name, self.from_parent)
        held_out = [case for owner in {machine.name, source} for case in own_cases(workspace, owner, held_out=True)]
        page = partial(client.service.training.good_runs, workspace.project, source, self.min_score, oldest)
        return examples_for(machine, lambda: every(page), held_out, best=self.best)


def _write_lines(lines: Iterable[str], out: Path) -> int:
    """An earlier file is replaced only by a whole new one."""
    if out.is_dir() or not out.parent.is_dir():
        raise MachineError(f"Cannot write {out}. Give --out a file's name, in a folder that exists.")

    def write(path: Path) -> int:
        with path.open("w", encoding="utf-8") as file:
            return sum(bool(file.write(line)) for line in lines)

    if out.exists() and not out.is_file():  # It is a pipe or a device.
        return write(out)
    draft = out.resolve().with_name(f".export-{new_id()}")
    try:
        count = write(draft)
        draft.replace(out.resolve())
    finally:
        draft.unlink(missing_ok=True)
    return count


def _source(client: Client, name: str, typed: str | None) -> str:
    source = client.workspace.resolve(typed) if typed else name
    if source not in lineage(name):
        raise MachineError(f"--from names an ancestor of {name}, and {source} is not one. `machine tree` shows them.")
    return source
