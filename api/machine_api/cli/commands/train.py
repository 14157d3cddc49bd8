"""train and finetune."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.commands.export import Source
from machine_api.cli.following import run_job
from machine_api.cli.gate_options import EarlyStop
from machine_api.cli.shell import Detach, Exit, ModelFlags, OptionGroup, Shell, Verbose
from machine_api.cli.views import training
from machine_api.cli.views.outcome import present
from machine_api.improve.train import Method, TrainOptions, finetune_spec, planned_training
from machine_core.improve.train.rl.data import Loss
from machine_core.records.limits import MAX_TRIALS_PER_CASE


@dataclass
class LoraFlags(OptionGroup):
    epochs: Annotated[int | None, Option(help="Passes over the examples. By default, 3.")] = None
    batch_size: Annotated[int | None, Option(help="Replies in a step. By default, 16.")] = None
    rank: Annotated[int | None, Option(help="The LoRA's rank. By default, 32.")] = None
    learning_rate: Annotated[
        float | None,
        Option("--rate", "--learning-rate", help="By default 0.0003, falling towards 0; for rl, a steady 0.00004."),
    ] = None


@dataclass
class RlFlags(OptionGroup):
    steps: Annotated[int | None, Option(help="For rl. By default one pass over the cases, and at least 10.")] = None
    group_size: Annotated[int | None, Option(help="For rl: rollouts of each case in a step. By default, 16.")] = None
    cases_per_step: Annotated[int | None, Option(help="For rl. By default 128, or all if there are fewer.")] = None
    loss: Annotated[Loss | None, Option(help="For rl. By default, importance_sampling.")] = None
    from_base: Annotated[
        bool, Option("--from-base", help="For rl: start from the base model, not from the machine's checkpoint.")
    ] = False


def train(
    shell: Shell,
    flags: ModelFlags,
    lora: LoraFlags,
    rl: RlFlags,
    name: str,
    method: Annotated[Method, Option(help="Imitate good runs, or learn from the rubric's score.")] = "supervised",
    samples: Annotated[
        int | None,
        Option(min=0, max=MAX_TRIALS_PER_CASE, help="New runs of each training case (4). 0 uses stored runs alone."),
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, max=MAX_TRIALS_PER_CASE, help="Runs of each held-out case a side. By default, 3.")
    ] = None,
    any_model: Annotated[bool, Option("--any-model", help="Learn from other models' good runs too.")] = False,
    source: Source = None,
    early_stop: EarlyStop = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the cost.")] = False,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """It leaves a candidate for `machine commit`. Exits 1 unless that is better on the held-out cases."""
    given = {"samples": samples, "any_model": any_model, "source": source, **vars(lora), **vars(rl)}
    how = TrainOptions.of(method, trials, early_stop, **given)
    spec, plan, notices = planned_training(shell.client, name, how, flags.options)
    shell.terminal.notices(notices)
    if dry_run:
        training.plan(shell.terminal, plan)
        return Exit.FINISHED
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)


def finetune(
    shell: Shell,
    flags: ModelFlags,
    lora: LoraFlags,
    file: Annotated[Path, Argument(help="Chat JSON Lines, as `machine export` writes.")],
    detach: Detach = False,
) -> Exit:
    """It trains the base model that --model names, and measures nothing."""
    hyperparameters = TrainOptions.of("supervised", **vars(lora)).hyperparameters
    spec, options = finetune_spec(shell.client, file, hyperparameters, flags.options)
    return present(shell, run_job(shell, spec, options, detach=detach))
