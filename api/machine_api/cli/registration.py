"""Turning a plain function into a command: its option groups are spread out, and its errors become exit codes."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, redirect_stdout
from typing import Any

import typer
from pydantic import ValidationError

from machine_api.cli.allocator import share_one_heap
from machine_api.cli.shell import Exit, OptionGroup, Shell
from machine_api.cli.signals import treat_as_ctrl_c
from machine_core.records.errors import MachineError, describe

Command = Callable[..., Exit | None]


def register(app: typer.Typer, name: str, command: Command | Mapping[str, Command], summary: str) -> None:
    if isinstance(command, Mapping):
        group = typer.Typer(help=summary, no_args_is_help=True)
        for verb, function in command.items():
            register(group, verb, function, "")
        app.add_typer(group, name=name)
    else:
        app.command(name, help=f"{summary}\n\n{inspect.getdoc(command) or ''}".strip())(_spread(command))


def _spread(command: Command) -> Callable[..., None]:
    own = dict(inspect.signature(command).parameters)
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**given: Any) -> None:
        built = {name: group(**{field: given.pop(field) for field in members[name]}) for name, group in groups.items()}
        raise typer.Exit(_guarded(built["shell"], lambda: command(**built, **given)))

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for name in reversed(members) for parameter in members[name].values()]
    vars(run)["__signature__"] = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in parameters])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _guarded(shell: Shell, work: Callable[[], Exit | None]) -> Exit:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    treat_as_ctrl_c()
    share_one_heap()
    try:
        # What a machine's own code prints must not land in the middle of a result.
        with redirect_stdout(sys.stderr), closing(shell):
            return work() or Exit.FINISHED
    except BrokenPipeError:
        raise
    except (MachineError, ValidationError, OSError) as error:
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else describe(error)
        )
        shell.terminal.note(message, "red")
        shell.terminal.document({"error": message})
        return Exit.WRONG_USE
    except KeyboardInterrupt:
        return Exit.INCOMPLETE
