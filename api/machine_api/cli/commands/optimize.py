"""optimize."""

from pathlib import Path
from typing import Annotated

from typer import Option

from machine_api.cli.following import run_job
from machine_api.cli.gate_options import EarlyStop
from machine_api.cli.shell import Detach, Exit, MinZ, ModelFlags, Shell, Trials, Verbose
from machine_api.cli.views.outcome import present
from machine_api.client import CaseChoice
from machine_api.improve.optimize import optimize_spec
from machine_core.improve.optimize.job import MAX_ROUNDS, Strategy


def optimize(
    shell: Shell,
    flags: ModelFlags,
    name: str,
    rounds: Annotated[int, Option(min=1, max=MAX_ROUNDS, help="How many rewrites to try.")] = 3,
    strategy: Annotated[Strategy, Option(help="Rewrite the best so far, or search as GEPA does.")] = "greedy",
    rollouts: Annotated[
        int | None, Option(min=1, help="For gepa: stop after so many runs. By default, as many as --rounds take.")
    ] = None,
    trials: Trials = None,
    optimizer_model: Annotated[str | None, Option(help="The model that rewrites. By default, the judge.")] = None,
    min_z: MinZ = 2.0,
    cases: Annotated[Path | None, Option(help="A file of training cases. By default, the machine's own.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first so many training cases.")] = None,
    holdout: Annotated[Path | None, Option(help="A file of held-out cases. By default, the machine's own.")] = None,
    early_stop: EarlyStop = None,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """A rewrite that wins is written to instructions.md, and `machine commit` makes it live if it also passed the
    gate. Exits 1 if none wins."""
    spec, notices = optimize_spec(
        shell.client,
        name,
        CaseChoice(cases, limit=limit),
        holdout,
        rounds=rounds,
        trials=trials,
        min_z=min_z,
        early_stop=early_stop,
        optimizer_model=optimizer_model,
        strategy=strategy,
        rollouts=rollouts,
    )
    shell.terminal.notices(notices)
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)
