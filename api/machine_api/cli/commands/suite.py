"""suite."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from machine_api import formats
from machine_api.cli.following import run_job
from machine_api.cli.gate_options import StoredVersion
from machine_api.cli.shell import CaseFlags, Detach, Exit, ModelFlags, OptionGroup, Shell, Trials, Verbose
from machine_api.cli.terminal import styled
from machine_api.cli.views.outcome import VIEWS, present
from machine_api.cli.views.shown import Shown
from machine_api.service.jobs import JobRequest
from machine_api.service.records import Job
from machine_api.workspace import suite_files
from machine_core.jobs.report import Report
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money, to_dollars
from machine_core.records.text import plural
from machine_core.stats.agreement import passes


@dataclass
class CiFlags(OptionGroup):
    min_pass_rate: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this pass rate.")] = None
    min_mean: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this mean score.")] = None
    junit: Annotated[Path | None, Option(help="Write a JUnit XML report.")] = None
    out: Annotated[Path | None, Option(help="Write every run to a .csv or .jsonl file.")] = None

    @property
    def are_given(self) -> bool:
        return self != CiFlags()

    def view(self, shell: Shell, job: Job, result: Any, verbose: bool) -> Shown:
        """The usual report, then the files and the thresholds."""
        shown = VIEWS[job.kind](shell, job, result, verbose)
        suites = suite_files.suites_of(shell.service, job)
        if self.junit:
            suite_files.write_junit(shell.service, suites, self.junit)
        if self.out:
            suite_files.write_runs(shell.service, suites, self.out)
        shortfalls = [shortfall for suite in suites for shortfall in self._shortfalls(suite.report)]
        for shortfall in shortfalls:
            shell.terminal.line(styled(shortfall, "red"))
        return replace(
            shown, document={**shown.document, "shortfalls": shortfalls}, refused=shown.refused or bool(shortfalls)
        )

    def _shortfalls(self, report: Report) -> list[str]:
        figures = {"pass rate": (report.pass_rate, self.min_pass_rate), "mean": (report.mean, self.min_mean)}
        return [
            f"The {name} of {report.machine} is {value:.6g}, below {least:g}."
            for name, (value, least) in figures.items()
            if value is not None and least is not None and not passes(value, least)
        ]


def suite(
    shell: Shell,
    flags: ModelFlags,
    ci: CiFlags,
    cases: CaseFlags,
    name: str,
    trials: Trials = None,
    version: StoredVersion = None,
    tree: Annotated[bool, Option("--tree", help="Run its descendants too, under the one budget.")] = False,
    verbose: Verbose = False,
    detach: Detach = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate cost and time, from earlier runs.")] = False,
) -> Exit:
    """Ctrl-C pauses the job, and `machine resume` goes on with it."""
    if ci.are_given and (detach or dry_run):
        raise MachineError("Thresholds, --junit and --out need the suite's result. Leave out --detach and --dry-run.")
    suite_files.require_writable(ci.junit, ci.out)
    names = shell.workspace.family(name) if tree else [name]
    suites = [shell.client.suite_spec(member, cases.choice, trials, version) for member in names]
    spec: SuiteSpec | FamilySpec = FamilySpec(suites=suites) if tree else suites[0]
    if dry_run:
        _forecast(shell, shell.client.request(spec, flags.options))
        return Exit.FINISHED
    job = run_job(shell, spec, flags.options, detach=detach)
    return present(shell, job, verbose=verbose, view=ci.view if ci.are_given else None)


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
