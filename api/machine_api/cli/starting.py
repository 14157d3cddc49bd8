"""Every operation that starts a job is followed to its end here, and then shown by its kind."""

from dataclasses import replace
from typing import Any

from machine_api.cli.shell import Detach, Exit, Shell, Verbose
from machine_api.cli.terminal import Shown
from machine_api.cli.views import experiments
from machine_api.cli.views.forecasts import show_forecast
from machine_api.cli.views.outcome import View, present, show_ending, view_of
from machine_api.operations.results import check_suite
from machine_api.service.forecasts import Forecast
from machine_api.service.records import Job
from machine_core.records.errors import MachineError


def start_job(
    shell: Shell, request: Any, verbose: Verbose = False, detach: Detach = False, view: View | None = None
) -> Exit:
    if detach and request.must_stay:
        raise MachineError(f"{request.must_stay}, so the command must stay. Leave out --detach.")
    if detach and shell.client.address is None:
        raise MachineError("--detach needs a server to run the job. Start `machine up`, or set MACHINE_URL.")
    match started := shell.client.perform(request):
        case Job():
            job = started if detach or started.at_rest else shell.client.follow(started)
            return present(shell, job, verbose=verbose, view=view or _checked)
        case Forecast():
            show_forecast(shell.terminal, started)
        case None:
            shell.terminal.line("No stored run needs grading.")
            shell.terminal.document({"job": None, "status": "done", "planned": 0, "graded": 0, "errors": 0})
        case _:
            from machine_api.cli.views import training  # It imports a way to improve.

            training.plan(shell.terminal, started)
    return Exit.FINISHED


def _checked(shell: Shell, job: Job, result: Any, verbose: bool) -> Shown:
    """Show the usual report, and then how a suite fared against its checks."""
    shown = view_of(job)(shell, job, result, verbose)
    if not (found := check_suite(shell.client, job)):
        return shown
    experiments.findings(shell.terminal, found)
    show_ending(shell.terminal, found)
    parts = {"slices": any(found.slices.values()) and found.slices, "diff": found.diff}
    document = shown.document | {name: part for name, part in parts.items() if part} | {"shortfalls": found.shortfalls}
    return replace(shown, document=document, refused=shown.refused or bool(found.shortfalls))
