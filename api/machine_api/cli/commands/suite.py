"""suite."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from machine_api.cli.following import run_job
from machine_api.cli.shell import Detach, Exit, OptionGroup, Shell, StoredVersion, Trials, Verbose
from machine_api.cli.suite_flags import By, DryRun, Grader, ManyModelFlags, OptionalName, SomeCaseFlags
from machine_api.cli.terminal import styled
from machine_api.cli.views import experiments as experiment_views
from machine_api.cli.views.forecasts import show_forecast
from machine_api.cli.views.outcome import VIEWS, present
from machine_api.cli.views.shown import Shown
from machine_api.service.records import Job
from machine_api.workspace import suite_files
from machine_api.workspace.baselines import outcome_of
from machine_api.workspace.experiments import machine_for
from machine_core.cases.selection import column_of
from machine_core.jobs.diff import SuiteOutcome, diff
from machine_core.jobs.report import Report
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.records.errors import MachineError
from machine_core.records.notices import Caution
from machine_core.stats.agreement import passes


@dataclass
class CiFlags(OptionGroup):
    min_pass_rate: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this pass rate.")] = None
    min_mean: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this mean score.")] = None
    junit: Annotated[Path | None, Option(help="Write a JUnit XML report.")] = None
    out: Annotated[Path | None, Option(help="Write every run to a .csv, .jsonl or .parquet file.")] = None
    baseline: Annotated[str | None, Option(metavar="JOB|FILE", help="Exit 1 if worse than this suite or file.")] = None
    max_regressions: Annotated[int | None, Option(min=0, help="Exit 1 above so many. By default, 0.")] = None
    by: By = None

    @property
    def are_given(self) -> bool:
        return self != CiFlags()

    def view(self, baseline: SuiteOutcome | None, shell: Shell, job: Job, result: Any, verbose: bool) -> Shown:
        """The usual report, then the files and the thresholds."""
        shown = VIEWS[job.kind](shell, job, result, verbose)
        suites = suite_files.suites_of(shell.service, job)
        document = dict(shown.document)
        if self.by:
            document["slices"] = experiment_views.slices(shell, suites, self.by)
        if self.junit:
            suite_files.write_junit(shell.service, suites, self.junit)
        if self.out:
            suite_files.write_runs(shell.service, suites, self.out, shell.client.notify)
        shortfalls = [shortfall for suite in suites for shortfall in self._shortfalls(suite.report)]
        if baseline:
            document["diff"] = changes = diff(baseline, shell.service.experiments.outcome(job.job))
            experiment_views.diff(shell.terminal, changes)
            shortfalls += changes.shortfalls(self.max_regressions or 0)
        for shortfall in shortfalls:
            shell.terminal.line(styled(shortfall, "red"))
        return replace(
            shown, document={**document, "shortfalls": shortfalls}, refused=shown.refused or bool(shortfalls)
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
    flags: ManyModelFlags,
    ci: CiFlags,
    cases: SomeCaseFlags,
    name: OptionalName = None,
    grader: Grader = None,
    trials: Trials = None,
    version: StoredVersion = None,
    tree: Annotated[bool, Option("--tree", help="Run its descendants too, under the one budget.")] = False,
    verbose: Verbose = False,
    detach: Detach = False,
    dry_run: DryRun = False,
) -> Exit:
    """Ctrl-C pauses the job, and `machine resume` goes on with it."""
    if ci.are_given and (detach or dry_run):
        raise MachineError(
            "Thresholds, --by, --junit and --out need the suite's result. Leave out --detach and --dry-run."
        )
    suite_files.require_writable(ci.junit, ci.out)
    if (ci.max_regressions is not None and not ci.baseline) or (ci.baseline and tree):
        raise MachineError("--max-regressions needs --baseline, which is of one suite and so does not go with --tree.")
    if len(flags.model or ()) > 1:
        shell.terminal.notices(
            [Caution(f"only the last --model, {flags.last_model}, is used. For all: machine matrix")]
        )
    client, options, suites = shell.client, flags.with_model(flags.last_model), []
    baseline = outcome_of(shell.service, ci.baseline) if ci.baseline else None
    for member in shell.workspace.family(name) if tree and name else [name]:
        loaded = machine_for(client, member, grader, cases.file, flags.last_model, version)
        chosen = client.read_cases(loaded.machine.name, cases.choice)
        for column in ci.by or ():
            column_of(chosen, column)
        if baseline and not any(case.id in baseline.cases for case in chosen):
            raise MachineError(f"The baseline {ci.baseline} graded none of these cases, which are paired by their ids.")
        suites.append(client.suite_of(loaded, cases.choice, trials, chosen))
        del chosen  # they may be hundreds of megabytes, and the job reads its own
    spec: SuiteSpec | FamilySpec = FamilySpec(suites=suites) if tree else suites[0]
    if dry_run:
        show_forecast(shell, client.request(spec, options))
        return Exit.FINISHED
    job = run_job(shell, spec, options, detach=detach)
    return present(shell, job, verbose=verbose, view=partial(ci.view, baseline) if ci.are_given else None)
