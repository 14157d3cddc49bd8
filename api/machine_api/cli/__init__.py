"""This is the `machine` command. It imports only the command that was asked for, so that help is instant."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from machine_api.cli.catalog import COMMANDS, HEADINGS


def main() -> None:
    gc.disable()  # importing makes next to no garbage
    _keep_stdout_for_results()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a terminal that lacks a character is no reason to lose a report
    arguments = sys.argv[1:]
    if arguments and _means_a_machine(arguments):
        arguments.insert(0, "run")
    app = build(asked := arguments[0] if arguments else None)
    if asked in COMMANDS and "--help" not in arguments:
        _prepare_for_threads_and_workers(asked)
    _collect_garbage_less_often()
    app(arguments, prog_name="machine")


def _keep_stdout_for_results() -> None:
    """Whatever a tool's subprocess or a C library prints goes to stderr, and not into a pipe's JSON or CSV."""
    if sys.stdout and sys.stderr and not sys.stdout.isatty():
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(2, 1)


def _collect_garbage_less_often() -> None:
    """At Python's own rate, walking all that is imported or in flight takes a fifth of a large suite's time."""
    gc.freeze()
    gc.set_threshold(30_000)
    gc.enable()
    atexit.register(gc.freeze)


def _prepare_for_threads_and_workers(command: str) -> None:
    from machine_api.cli.process import share_one_heap

    share_one_heap()
    if command in ("run", "worker") or COMMANDS[command][0].startswith("operations."):
        from machine_workers.processes.handle import fork_supervisor_ahead
        from machine_workers.runtime.preloading import preload

        preload()
        fork_supervisor_ahead()


def _means_a_machine(arguments: list[str]) -> bool:
    """`machine NAME` is `machine run NAME`. A word that looks like a mistyped command must name a machine to count."""
    word = arguments[0]
    if word in COMMANDS or word.startswith("-"):
        return False
    from difflib import get_close_matches

    if not get_close_matches(word, COMMANDS):
        return True
    from machine_core.definition.workspace import Workspace

    words = [part for argument in arguments for part in argument.split("=", 1)]
    named = next((Path(after) for before, after in pairwise(words) if before == "--workspace"), None)
    return word in (Workspace(named) if named else Workspace.find()).names()


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, commands in HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])


def build(asked: str | None) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedHelp,
        help="Define LLM agents with a rubric, measure them with large suites, and improve them within a hard budget.",
        epilog="`machine NAME` opens a chat with that machine.",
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
            register(app, name, getattr(import_module(f"machine_api.{module}"), attribute), summary)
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
