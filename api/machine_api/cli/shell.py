"""What every command is handed, and the options that commands share."""

import shlex
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated

from typer import Option

from machine_api.cli.terminal import Terminal
from machine_api.client import CaseChoice, Client, JobOptions
from machine_api.service import Service
from machine_api.service.jobs import Priority
from machine_core.cases.choices import Way
from machine_core.definition.workspace import Workspace
from machine_core.models.routing import ModelOptions
from machine_core.records.limits import MAX_CONCURRENCY, MAX_TRIALS_PER_CASE
from machine_workers.settings import Settings

_HARNESSES = "A provider, such as tinker, openai, anthropic, local or echo; or pi, opencode, or a plug-in's."


class Exit(IntEnum):
    FINISHED = 0
    REFUSED = 1  # finished, but below a threshold or refused by the gate
    WRONG_USE = 2
    INCOMPLETE = 3


class OptionGroup:
    """A dataclass whose fields become options of any command that takes one."""


@dataclass
class Shell(OptionGroup):
    folder: Annotated[
        Path | None, Option("--workspace", help="The folder that holds machines/. By default, the nearest.")
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")] = False

    def __post_init__(self) -> None:
        self.terminal = Terminal(as_json=self.as_json)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.find(self.folder)

    @cached_property
    def client(self) -> Client:
        client = Client(self.workspace, Settings.read())
        client.notify = lambda notice: self.terminal.notices([notice])
        return client

    @property
    def service(self) -> Service:
        return self.client.service

    @property
    def workspace_option(self) -> str:
        """To put after a suggested command, so that it works from where this one did."""
        return f" --workspace {shlex.quote(str(self.folder))}" if self.folder else ""

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


@dataclass
class ModelFlags(OptionGroup):
    harness: Annotated[str | None, Option(help=_HARNESSES)] = None
    provider: Annotated[str | None, Option(help="Whose models pi or opencode uses.")] = None
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible server, for agent and judge calls.")] = None
    model: Annotated[str | None, Option(help="MODEL or PROVIDER:MODEL, instead of the machine's own.")] = None
    effort: Annotated[str | None, Option(help="Reasoning effort, such as low, medium or high.")] = None
    temperature: Annotated[float | None, Option(min=0, max=2, help="Instead of the machine's own.")] = None
    judge_model: Annotated[str | None, Option(help="Instead of each judge's own.")] = None
    judge_effort: Annotated[str | None, Option(help="The judges' reasoning effort.")] = None
    budget: Annotated[str | None, Option(help="A hard cap in dollars, or `none`. A new job's default is 1.")] = None
    price_as: Annotated[str | None, Option(help="Charge the model at this other model's price.")] = None
    concurrency: Annotated[int | None, Option(min=1, max=MAX_CONCURRENCY, help="The most trials in flight.")] = None
    label: Annotated[str | None, Option(help="A name for a new job, shown by `machine jobs`.")] = None
    priority: Annotated[Priority | None, Option(help="Higher jobs get the team's free slots first.")] = None

    @property
    def options(self) -> JobOptions:
        models = ModelOptions(
            **{name: value for name, value in vars(self).items() if name in ModelOptions.model_fields}
        )
        return JobOptions(models, self.budget, self.concurrency, self.label, priority=self.priority)


Trials = Annotated[int | None, Option(min=1, max=MAX_TRIALS_PER_CASE, help="Runs of each case. By default, 3.")]
MinZ = Annotated[float, Option(min=0, help="How many standard errors a difference must reach.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Give the reasons for imperfect scores.")]
Detach = Annotated[bool, Option("--detach", help="Submit the job to the server, and return at once.")]
Limit = Annotated[int, Option(min=1, help="How many to list.")]
StoredVersion = Annotated[
    str | None, Option("--version", metavar="live|N", help="Run a stored version, and not the working tree.")
]


@dataclass
class CaseFlags(OptionGroup):
    file: Annotated[
        Path | None,
        Option("--cases", help="JSON(L), CSV, YAML, xlsx, Parquet or Harbor tasks. Else its own."),
    ] = None
    held_out: Annotated[bool, Option("--holdout", help="Use the machine's held-out cases.")] = False
    limit: Annotated[int | None, Option(min=1, help="Only the first so many cases.")] = None
    input_field: Annotated[str | None, Option(help="The column that holds the input.")] = None
    expected_field: Annotated[str | None, Option(help="The column that holds the expected answer.")] = None
    input_template: Annotated[str | None, Option(help="Build the input from columns: '{{body}} {{question}}'.")] = None
    columns: Annotated[str | None, Option(help="Names for a table without a header: question,answer.")] = None
    choices_from: Annotated[
        Way | None, Option(help="How answers name choices, if the file does not show it: 0 or 1 is the first's number.")
    ] = None
    encoding: Annotated[str | None, Option(help="The cases file's, such as cp1252, if it is not Unicode.")] = None

    @property
    def choice(self) -> CaseChoice:
        return CaseChoice(**vars(self))
