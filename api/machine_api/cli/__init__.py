"""The `machine` command. Only the module of the command that was asked for is imported, so that help is instant."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from machine_api.cli.catalog import COMMANDS


def main() -> None:
    arguments = sys.argv[1:]
    build(arguments[0] if arguments else None)(arguments, prog_name="machine")


def build(asked: str | None) -> typer.Typer:
    app = typer.Typer(
        help="Write small LLM agents with a rubric, measure them with large suites, and never overspend.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_version_option)
    for name, (place, summary) in COMMANDS.items():
        if name == asked:
            from machine_api.cli.registration import register

            module, _, attribute = place.partition(":")
            register(app, name, getattr(import_module(f"{__name__}.commands.{module}"), attribute), summary)
        else:
            app.command(name, help=summary)(lambda: None)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"machine {version('machine-core')}")
        raise typer.Exit


def _version_option(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass
