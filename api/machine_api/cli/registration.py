"""A function becomes a command here: its request model's fields become options, and its errors become exit codes."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, redirect_stdout
from inspect import Parameter
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from typer import Argument, Option
from typer.core import TyperCommand

from machine_api.cli.process import treat_as_ctrl_c
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.starting import start_job
from machine_api.options import Flag, Options
from machine_core.definition.config import Defaults
from machine_core.records.errors import MachineError, describe, field_problem

Command = Callable[..., Exit | None] | type[Options]

_NO_OPTIONS = ("shell", "request", "view")


def register(app: typer.Typer, name: str, command: Command | Mapping[str, Command], summary: str) -> None:
    if isinstance(command, Mapping):
        group = typer.Typer(help=summary, no_args_is_help=True)
        for verb, function in command.items():
            register(group, verb, function, "")
        app.add_typer(group, name=name)
        return
    function = start_job if isinstance(command, type) else command
    own = dict(inspect.signature(function).parameters)
    model = command if isinstance(command, type) else own["request"].annotation if "request" in own else None
    details = inspect.cleandoc((model or command).__doc__ or "")
    app.command(name, cls=_SectionedHelp, help=f"{summary}\n\n{details}".strip())(_spread(function, model))


class _SectionedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if row := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def _spread(command: Callable[..., Exit | None], model: type[Options] | None) -> Callable[..., None]:
    """Typer is given the model's fields, the command's own options and the shell's, as one signature."""
    own = [one for one in inspect.signature(command).parameters.values() if one.name not in _NO_OPTIONS]
    asked = [_parameter(model, name, field) for name, field in model.declared()] if model else []

    def run(context: typer.Context, folder: Path | None, as_json: bool, **given: Any) -> None:
        shell, values = Shell(folder, as_json), {one.name: given.pop(one.name) for one in asked}

        def work() -> Exit | None:
            return command(shell, _request(model, values, context), **given) if model else command(shell, **given)

        raise typer.Exit(_guarded(shell, work))

    context = Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [context, *asked, *own, *inspect.signature(Shell).parameters.values()]
    vars(run)["__signature__"] = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in parameters])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _request(model: type[Options], values: dict[str, Any], context: Any) -> Options:
    """Only what was typed counts as given, so that machine.toml can fill in the rest."""
    typed = {name: value for name, value in values.items() if context.get_parameter_source(name).name != "DEFAULT"}
    try:
        return model(**typed)
    except ValidationError as error:
        spelt, problem = {one.name: one.opts[0] for one in context.command.params}, error.errors()[0]
        raise MachineError(field_problem([spelt[name] for name in problem["loc"][:1]], problem["msg"])) from None


def _parameter(model: type[Options], name: str, field: FieldInfo) -> Parameter:
    """Of a union, the command line takes the first type. The others are for programs."""
    kind: Any = field.annotation
    while get_origin(kind) in (Union, UnionType, Annotated):
        kind = get_args(kind)[0]
    flag = next((mark for mark in field.metadata if isinstance(mark, Flag)), Flag())
    spelt = name.replace("_", "-")
    # A switch that machine.toml can turn on needs a way to be turned off.
    names = flag.names or f"--{spelt}" + f"/--no-{spelt}" * (kind is bool and name in Defaults.model_fields)
    shown = bool(field.default) and "default" not in (field.description or "")
    about: Any = {
        "help": field.description,
        "metavar": flag.metavar or (name.upper() if get_origin(kind) is list else None),
        "show_default": shown,
        "rich_help_panel": model.heading_of(name),
    }
    is_argument = name in model.arguments
    annotation = Annotated[kind | None, Argument(**about) if is_argument else Option(*names.split(), **about)]
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _guarded(shell: Shell, work: Callable[[], Exit | None]) -> Exit:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    treat_as_ctrl_c()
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
