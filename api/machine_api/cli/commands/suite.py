"""suite."""

from typing import Annotated

from typer import Option

from machine_api.cli import formats
from machine_api.cli.following import require_server, run_job
from machine_api.cli.shell import CaseFlags, Detach, Exit, ModelFlags, Shell, Trials, Verbose
from machine_api.cli.terminal import styled
from machine_api.cli.views.outcome import present
from machine_api.service.jobs import JobRequest
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.money import format_money, to_dollars
from machine_core.text import plural


def suite(
    shell: Shell,
    flags: ModelFlags,
    cases: CaseFlags,
    name: str,
    trials: Trials = None,
    tree: Annotated[bool, Option("--tree", help="Run its descendants too, under the one budget.")] = False,
    verbose: Verbose = False,
    detach: Detach = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate cost and time, from earlier runs.")] = False,
) -> Exit:
    """Ctrl-C pauses the job, and `machine resume` goes on with it."""
    if detach:
        require_server(shell)
    names = shell.workspace.family(name) if tree else [name]
    suites = [shell.client.suite_spec(member, cases.choice, trials) for member in names]
    spec: SuiteSpec | FamilySpec = FamilySpec(suites=suites) if tree else suites[0]
    if dry_run:
        _forecast(shell, shell.client.request(spec, flags.options))
        return Exit.FINISHED
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)


def _forecast(shell: Shell, request: JobRequest) -> None:
    forecast = shell.service.jobs.forecast(request)
    basis = plural(forecast.based_on, "earlier run") + ("" if forecast.same_model else " of other models")
    unknown = "unknown: a model has no price" if forecast.based_on else "unknown"
    shell.terminal.facts(
        [
            ("trials", f"{forecast.planned:,}, {forecast.concurrency:,} at a time"),
            ("cost", unknown if forecast.cost is None else f"about {format_money(forecast.cost)}"),
            ("time", "unknown" if forecast.seconds is None else f"about {formats.duration(forecast.seconds)}"),
            ("from", basis if forecast.based_on else "no earlier runs; make a few with --limit 5"),
        ]
    )
    if forecast.cost and request.budget is not None and forecast.cost > request.budget:
        shell.terminal.line(styled(f"The budget of {format_money(request.budget)} would pause it partway.", "yellow"))
    shell.terminal.document({**dict(forecast), "cost_usd": forecast.cost and to_dollars(forecast.cost)})
