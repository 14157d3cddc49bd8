"""Every command is handed a shell: its terminal, and a client that talks to the person and shows a job's progress."""

import re
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.process import give_back_freed_memory
from machine_api.cli.terminal import Terminal
from machine_api.client import Client
from machine_api.service import Service
from machine_api.service.records import Job
from machine_api.state import Address
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import Caution
from machine_core.records.text import plural
from machine_workers.processes.handle import end_unused_supervisor
from machine_workers.settings import Settings

_SECONDS_BETWEEN_LINES = 10


class TerminalClient(Client):
    def __init__(self, workspace: Workspace, terminal: Terminal) -> None:
        super().__init__(workspace, Settings.read())
        self._terminal = terminal

    @cached_property
    def address(self) -> Address | None:
        if address := super().address:  # The team's workers will run the job.
            end_unused_supervisor()
        return address

    def notify(self, notice: str) -> None:
        self._terminal.note(notice, "yellow" if isinstance(notice, Caution) else "dim")

    def ask(self, question: str) -> bool:
        return self._terminal.ask(question)

    def follow(self, job: Job) -> Job:
        """Ctrl-C pauses the job, and waits for the calls that are already paid for."""
        give_back_freed_memory()
        try:
            return self.watch(job)
        except KeyboardInterrupt:
            job = self.service.jobs.pause(job.job)
        if job.in_flight:
            self.notify(f"Pausing. Waiting for {plural(job.in_flight, 'trial')} in flight; Ctrl-C again to leave now.")
        with suppress(KeyboardInterrupt):
            return self.wait(job.job)
        return self.service.jobs.get(job.job)

    def watch(self, job: Job) -> Job:
        display = _bar if self._terminal.err.is_terminal else _lines
        said: set[str] = set()
        headline = job.headline
        with display(self._terminal, job) as update:

            def show(job: Job) -> None:
                nonlocal headline
                update(job)
                if job.headline and job.headline != headline:
                    self.notify(headline := job.headline)
                if job.warning and _is_news(job.warning, said):
                    self._terminal.note(job.warning, "yellow")

            return self.wait(job.job, show)


def _is_news(text: str, said: set[str]) -> bool:
    """A countdown, or another sum of money, is not."""
    general = re.sub(r"[\d.,]+( trials?)?", "", text)
    is_new = general not in said
    said.add(general)
    return is_new


@contextmanager
def _bar(terminal: Terminal, job: Job) -> Iterator[Callable[[Job], None]]:
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TextColumn("{task.fields[line]}", markup=False),
    )
    with Progress(*columns, console=terminal.err, transient=True, refresh_per_second=5) as progress:
        task = progress.add_task(f"{job.machine} {job.job[:8]}", line="")
        yield lambda job: progress.update(
            task, completed=job.finished + job.errors, total=job.planned or None, line=formats.progress_line(job)
        )


@contextmanager
def _lines(terminal: Terminal, job: Job) -> Iterator[Callable[[Job], None]]:
    """Print a line for a log now and then, and when something new holds the job back."""
    terminal.note(f"Job {job.job}: {job.kind} {job.machine}")
    said_at, said = time.monotonic(), {""}

    def update(job: Job) -> None:
        nonlocal said_at
        if _is_news(job.waiting or "", said) or time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            terminal.note(formats.progress_line(job))
            said_at = time.monotonic()

    yield update


class Exit(IntEnum):
    FINISHED = 0
    REFUSED = 1  # finished, but below a threshold or refused by the gate
    WRONG_USE = 2
    INCOMPLETE = 3


@dataclass
class Shell:
    folder: Annotated[
        Path | None,
        Option("--workspace", help="Use this workspace. The default is the nearest folder that holds machines/."),
    ] = None
    as_json: Annotated[
        bool, Option("--json", help="Print the result as one JSON document. Progress goes to stderr.")
    ] = False

    def __post_init__(self) -> None:
        self.terminal = Terminal(as_json=self.as_json)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.find(self.folder)

    @cached_property
    def client(self) -> TerminalClient:
        return TerminalClient(self.workspace, self.terminal)

    @property
    def service(self) -> Service:
        return self.client.service

    @property
    def workspace_option(self) -> str:
        """Put this after a suggested command, so that it works from where this one did."""
        return f" --workspace {shlex.quote(str(self.folder))}" if self.folder else ""

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Show more detail, such as the reason for each imperfect score.")
]
Detach = Annotated[bool, Option("--detach", help="Submit the job to the server, and return without waiting for it.")]
MachineArgument = Annotated[str, Argument(help="Name the machine.")]
Limit = Annotated[int, Option(min=1, help="List at most this many.")]
