"""specialize and approve."""

import sys
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.following import run_job
from machine_api.cli.shell import Detach, Exit, ModelFlags, Shell
from machine_api.cli.views.outcome import present
from machine_api.improve.specialize import SpecializeOptions, specialize_spec
from machine_api.workspace.approval import Review
from machine_core.improve.specialize.author import AUTHOR_MODEL
from machine_core.improve.specialize.job import HOLDOUT_CASES, MAX_HOLDOUT_CASES, MAX_TRAIN_CASES, TRAIN_CASES
from machine_core.records.errors import MachineError


def specialize(
    shell: Shell,
    flags: ModelFlags,
    parent: Annotated[str, Argument(help="The machine to specialise.")],
    focus: Annotated[str, Option(help="What the child is to be good at.")],
    author_model: Annotated[str | None, Option(help=f"Who writes it. By default, {AUTHOR_MODEL}.")] = None,
    slug: Annotated[str | None, Option(help="The last part of its name. By default the author chooses.")] = None,
    train_cases: Annotated[int, Option(min=1, max=MAX_TRAIN_CASES, help="How many to write.")] = TRAIN_CASES,
    holdout_cases: Annotated[int, Option(min=1, max=MAX_HOLDOUT_CASES, help="How many to hold out.")] = HOLDOUT_CASES,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a child of the same name.")] = False,
    reuse_cases: Annotated[bool, Option("--reuse-cases", help="Rewrite the child --slug, and keep its cases.")] = False,
    detach: Detach = False,
) -> Exit:
    """Here --model names the child's model, and --effort is the author's. The child then needs `machine approve`."""
    how = SpecializeOptions(focus, slug, author_model, train_cases, holdout_cases, overwrite, reuse_cases)
    spec, options = specialize_spec(shell.client, parent, how, flags.options)
    return present(shell, run_job(shell, spec, options, detach=detach))


def approve(
    shell: Shell, name: str, yes: Annotated[bool, Option("--yes", "-y", help="Do not ask; for scripts.")] = False
) -> Exit:
    """Once approved, it runs outside the sandbox like any machine. Exits 1 if you decline."""
    review = Review.of(shell.workspace, name)
    name, terminal = review.snapshot.machine, shell.terminal
    if review.paths:
        terminal.note(review.listing, "")
        if not (yes or _agrees(shell, review)):
            terminal.line(f"{name} is not approved.")
            terminal.document({"machine": name, "approved": False, "files": review.paths})
            return Exit.REFUSED
        review.approve()
    terminal.line(f"{name} is approved. Next: machine suite {name}" if review.paths else f"{name} needs no approval.")
    terminal.document({"machine": name, "approved": True, "files": review.paths})
    return Exit.FINISHED


def _agrees(shell: Shell, review: Review) -> bool:
    if not sys.stdin.isatty():
        raise MachineError(
            f"There is no terminal to ask at. To approve: machine approve {review.snapshot.machine} --yes"
        )
    return shell.terminal.ask(review.question)
