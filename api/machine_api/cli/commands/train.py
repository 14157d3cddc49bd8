"""train and finetune."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.commands.export import Source
from machine_api.cli.following import run_job
from machine_api.cli.gate_options import EarlyStop
from machine_api.cli.shell import Detach, Exit, ModelFlags, OptionGroup, Shell, Verbose
from machine_api.cli.views.outcome import present
from machine_api.improve.train import TrainOptions, finetune_spec, train_spec
from machine_core.improve.train.finetune import Hyperparameters
from machine_core.records.limits import MAX_TRIALS_PER_CASE

_USUAL = Hyperparameters()


@dataclass
class LoraFlags(OptionGroup):
    epochs: Annotated[int, Option(help="Passes over the examples.")] = _USUAL.epochs
    rank: Annotated[int, Option(help="The LoRA's rank.")] = _USUAL.rank
    learning_rate: Annotated[
        float, Option("--rate", "--learning-rate", help="The first step's learning rate, which falls towards 0.")
    ] = _USUAL.learning_rate
    batch_size: Annotated[int, Option(help="Replies in a step.")] = _USUAL.batch_size

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(**vars(self))


def train(
    shell: Shell,
    flags: ModelFlags,
    lora: LoraFlags,
    name: str,
    samples: Annotated[
        int, Option(min=0, max=MAX_TRIALS_PER_CASE, help="New runs of each training case. 0 uses stored runs alone.")
    ] = TrainOptions.samples,
    trials: Annotated[
        int | None, Option(min=1, max=MAX_TRIALS_PER_CASE, help="Runs of each held-out case a side. By default, 3.")
    ] = None,
    any_model: Annotated[bool, Option("--any-model", help="Learn from other models' good runs too.")] = False,
    source: Source = None,
    early_stop: EarlyStop = None,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """It leaves a candidate for `machine commit`. Exits 1 unless that is better on the held-out cases."""
    how = TrainOptions(samples, trials, any_model, source, lora.hyperparameters, early_stop=early_stop)
    spec, notices = train_spec(shell.client, name, how, flags.options)
    shell.terminal.notices(notices)
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)


def finetune(
    shell: Shell,
    flags: ModelFlags,
    lora: LoraFlags,
    file: Annotated[Path, Argument(help="Chat JSON Lines, as `machine export` writes.")],
    detach: Detach = False,
) -> Exit:
    """It trains the base model that --model names, and measures nothing."""
    spec, options = finetune_spec(shell.client, file, lora.hyperparameters, flags.options)
    return present(shell, run_job(shell, spec, options, detach=detach))
