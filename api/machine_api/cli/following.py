"""Waiting for a job under a progress bar, and what Ctrl-C does meanwhile."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from rich.progress import BarColumn, Progress, TextColumn

from machine_api import formats
from machine_api.cli.allocator import give_back_freed_memory
from machine_api.cli.shell import Shell
from machine_api.cli.signals import ends_if_unresponsive
from machine_api.client import JobOptions
from machine_api.service.records import Job
from machine_api.workspace import regrading
from machine_core.kinds import AnySpec
from machine_core.records.errors import MachineError
from machine_core.records.text import plural

_SECONDS_BETWEEN_LINES = 10


def run_job(shell: Shell, spec: AnySpec, options: JobOptions, *, detach: bool = False) -> Job:
    return _start(shell, lambda: shell.client.submit(spec, options), detach)


def resume_job(shell: Shell, job: str, options: JobOptions, *, regrade: bool = False, detach: bool = False) -> Job:
    corrected = regrading.corrected_sets(shell.client, job) if regrade else None
    return _start(shell, lambda: shell.client.resume(job, options, regrade=corrected), detach)


def _start(shell: Shell, start: Callable[[], Job], detach: bool) -> Job:
    if detach and shell.client.address is None:
        raise MachineError("--detach needs a server to run the job. Start `machine up`, or set MACHINE_URL.")
    give_back_freed_memory()
    return start() if detach else _follow(shell, start())


def _follow(shell: Shell, job: Job) -> Job:
    """Ctrl-C pauses the job, and waits for the calls that are already paid for."""
    guard = ends_if_unresponsive if shell.service.is_embedded else lambda job: nullcontext()
    try:
        with guard(job.job):
            return watch(shell, job)
    except KeyboardInterrupt:
        job = shell.service.jobs.pause(job.job)
    if job.in_flight:
        shell.terminal.note(
            f"Pausing. Waiting for {plural(job.in_flight, 'trial')} in flight; Ctrl-C again to leave now."
        )
    with suppress(KeyboardInterrupt), guard(job.job):
        return shell.client.wait(job.job)
    return shell.service.jobs.get(job.job)


def watch(shell: Shell, job: Job) -> Job:
    display = _bar if shell.terminal.err.is_terminal else _lines
    said: set[str] = set()
    headline = job.headline
    with display(shell, job) as update:

        def show(job: Job) -> None:
            nonlocal headline
            update(job)
            if job.headline and job.headline != headline:
                shell.terminal.note(headline := job.headline)
            if job.warning and _is_news(job.warning, said):
                shell.terminal.note(job.warning, "yellow")

        return shell.client.wait(job.job, show)


def _is_news(text: str, said: set[str]) -> bool:
    """A countdown, or another sum of money, is not."""
    general = re.sub(r"[\d.,]+( trials?)?", "", text)
    is_new = general not in said
    said.add(general)
    return is_new


@contextmanager
def _bar(shell: Shell, job: Job) -> Iterator[Callable[[Job], None]]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TextColumn("{task.fields[line]}", markup=False),
    )
    with Progress(*columns, console=shell.terminal.err, transient=True, refresh_per_second=5) as progress:
        task = progress.add_task(f"{job.machine} {job.job[:8]}", line="")
        yield lambda job: progress.update(
            task, completed=job.finished + job.errors, total=job.planned or None, line=formats.progress_line(job)
        )


@contextmanager
def _lines(shell: Shell, job: Job) -> Iterator[Callable[[Job], None]]:
    """For logs: a line now and then, and when something new holds the job back."""
    shell.terminal.note(f"Job {job.job}: {job.kind} {job.machine}")
    said_at, said = time.monotonic(), {""}

    def update(job: Job) -> None:
        nonlocal said_at
        if _is_news(job.waiting or "", said) or time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            shell.terminal.note(formats.progress_line(job))
            said_at = time.monotonic()

    yield update
