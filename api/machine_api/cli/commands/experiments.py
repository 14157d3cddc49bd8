"""matrix, diff and results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.commands.jobs import JobId
from machine_api.cli.following import run_job
from machine_api.cli.shell import Detach, Exit, Shell, Trials
from machine_api.cli.suite_flags import By, DryRun, Grader, ManyModelFlags, OptionalName, SomeCaseFlags
from machine_api.cli.terminal import styled
from machine_api.cli.views import experiments as views
from machine_api.cli.views.forecasts import show_forecast
from machine_api.cli.views.outcome import present
from machine_api.workspace import experiments, suite_files
from machine_api.workspace.baselines import outcome_of
from machine_core.jobs.diff import diff as paired
from machine_core.records.errors import MachineError
from machine_core.records.text import plural

Side = Annotated[str, Argument(help="A suite's job, or a file that --out wrote.")]


def matrix(
    shell: Shell,
    flags: ManyModelFlags,
    cases: SomeCaseFlags,
    name: OptionalName = None,
    instructions: Annotated[list[Path] | None, Option(help="A file to use as instructions.md. Repeatable.")] = None,
    grader: Grader = None,
    trials: Trials = None,
    detach: Detach = False,
    dry_run: DryRun = False,
) -> Exit:
    """Repeat --model and --instructions. Every pair runs on the same cases, under one budget and one judge."""
    client, models = shell.client, flags.model or []
    loaded = experiments.machine_for(client, name, grader, cases.file, models[0] if models else None)
    suite = client.suite_of(loaded, cases.choice, trials)
    spec = experiments.matrix_spec(client, loaded, suite, models, instructions or [])
    options = flags.with_model(models[0] if models else None)  # which is then the default judge of every cell
    if dry_run:
        show_forecast(shell, client.request(spec, options))
        return Exit.FINISHED
    return present(shell, run_job(shell, spec, options, detach=detach))


def diff(
    shell: Shell,
    before: Side,
    after: Side,
    max_regressions: Annotated[int | None, Option(min=0, help="Exit 1 above so many, or on a clear drop.")] = None,
) -> Exit:
    """It calls no model."""
    result = paired(outcome_of(shell.service, before), outcome_of(shell.service, after))
    if result.score is None:
        raise MachineError(f"No case was graded in both {before} and {after}. Cases are paired by their ids.")
    views.diff(shell.terminal, result)
    shortfalls = [] if max_regressions is None else result.shortfalls(max_regressions)
    for shortfall in shortfalls:
        shell.terminal.line(styled(shortfall, "red"))
    shell.terminal.document(result)
    return Exit.REFUSED if shortfalls else Exit.FINISHED


def results(
    shell: Shell,
    job: JobId,
    out: Annotated[
        Path | None, Option(help="A .csv, .jsonl or .parquet file, or SWE-bench's predictions.json.")
    ] = None,
    by: By = None,
) -> None:
    """Of a suite, or of every suite in a matrix, a family or a comparison."""
    if not (out or by):
        raise MachineError("Give --out FILE, or --by COLUMN.")
    suite_files.require_writable(None, out)
    suites = suite_files.suites_of(shell.service, shell.service.jobs.get(job))
    slices = views.slices(shell, suites, by or [])
    written = suite_files.write_runs(shell.service, suites, out, shell.client.notify) if out else 0
    if out:
        shell.terminal.line(f"Wrote {plural(written, 'run')} to {out}.")
    shell.terminal.document({"out": out, "runs": written, "slices": slices})
