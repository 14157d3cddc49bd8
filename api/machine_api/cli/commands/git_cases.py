"""cases from-git."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.following import run_job
from machine_api.cli.shell import Exit, ModelFlags, OptionGroup, Shell
from machine_api.cli.views.outcome import present
from machine_api.client import JobOptions
from machine_api.workspace import experiments, git_cases, suite_files
from machine_api.workspace.case_files import CaseFile
from machine_core.cases.environments import as_environment
from machine_core.cases.errors import reported
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt, plural

_RESTATE = """\
You are given a commit's message, and the tests that it added or changed. Write the bug report or feature request that \
could have led to it. Say what a user sees, and what should happen instead. Give every public name, option and message \
that the tests rely on. Do not say how or where to change the code, and do not mention the tests or the commit. Reply \
with the report alone."""
_MOST_SHOWN = 12_000


@dataclass
class EnvironmentFlags(OptionGroup):
    image: Annotated[str | None, Option(help="The image that tests run in. By default, the worker's programs.")] = None
    dockerfile: Annotated[Path | None, Option(help="Or a Dockerfile, which installs the dependencies.")] = None
    setup: Annotated[str | None, Option(help="A command to run once in each commit's folder, with the network.")] = None
    variable: Annotated[list[str] | None, Option(help="NAME=VALUE for every command. Repeatable.")] = None

    @property
    def environment(self) -> Environment:
        variables = dict(setting.partition("=")[::2] for setting in self.variable or ())
        given = {"image": self.image, "dockerfile": self.dockerfile, "setup": self.setup, "variables": variables}
        with reported(None):
            return as_environment(given, Path.cwd())


def from_git(
    shell: Shell,
    where: EnvironmentFlags,
    flags: ModelFlags,
    repo: Annotated[str, Argument(help="A path or a URL, which every sandbox worker must reach.")],
    test: Annotated[str, Option(help="The test command. {tests} stands for the commit's changed test files.")],
    out: Annotated[Path, Option(help="Add to this .json or .jsonl file. The held-out ones go beside it.")],
    commits: Annotated[int, Option(min=1, help="How many of the newest fitting commits to try.")] = 50,
    revisions: Annotated[str, Option(help="A branch or a range, as git log takes it.")] = "HEAD",
    holdout_share: Annotated[float, Option(min=0, max=1, help="The share to hold out, from the newest.")] = 0.3,
    restate: Annotated[bool, Option("--restate", help="Have a model restate each message as a bug report.")] = False,
) -> Exit:
    """Make cases of the commits that change both source and tests. Only those that pass the case check are kept."""
    beside = out.with_name(f"holdout{out.suffix}" if out.stem == "cases" else f"holdout.{out.name}")
    training, held_out = (CaseFile.of(shell.workspace, "", held_out=False, out=path) for path in (out, beside))
    mined = git_cases.mine(repo, revisions, test, where.environment, commits)
    dropped, checked = mined.dropped, len(mined.cases) + mined.dropped.total()
    if not checked:
        raise MachineError(f"No commit of {revisions} in {repo} changes both source and tests.")
    known = {case.id for file in (training, held_out) for case in file.cases()}
    cases = [case for case in mined.cases if case.id not in known]
    dropped["It is a case already"] += len(mined.cases) - len(cases)
    if cases:
        job = run_job(shell, CheckCasesSpec(cases=shell.client.upload_cases(cases)), flags.options)
        if job.status != "done" or job.errors:
            return present(shell, job)
        report: CaseCheckReport = shell.service.jobs.result(job.job).parsed()
        for case in report.discarded:
            shell.terminal.note(f"{case.id} {excerpt(case.input, 50)}: {excerpt(case.reason or '', 300)}")
            dropped["Its message repeats another's" if case.repeats else _kind_of(case.reason or "")] += 1
        discarded = {case.id for case in report.discarded}
        cases = [case for case in cases if case.id not in discarded]
    if restate and cases:
        cases = _restated(shell, cases, mined.test_changes, flags.options)
    split = round(len(cases) * holdout_share)
    newest, added = held_out.add(cases[:split]), training.add(cases[split:])
    shell.terminal.line(f"Kept {len(cases):,} of {plural(checked, 'commit')}, and added {len(added):,} to {out}.")
    if newest:
        shell.terminal.line(f"Held out the newest {len(newest):,} in {beside}.")
    reasons = dict((+dropped).most_common())
    shell.terminal.facts(("dropped", f"{count:,} × {reason}") for reason, count in reasons.items())
    if cases and not restate:
        shell.terminal.line(
            "A commit's message may give its fix away, or leave out names that its tests need. Read the inputs, "
            "or make the cases with --restate to have a model write each as a bug report."
        )
    document = {"checked": checked, "kept": len(cases), "added": len(added), "file": str(out), "dropped": reasons}
    shell.terminal.document(document | {"held_out": len(newest), "holdout_file": str(beside)})
    return Exit.FINISHED if cases or known else Exit.REFUSED


def _kind_of(reason: str) -> str:
    return reason.partition(":")[0].partition(". ")[0].removesuffix(".")


def _restated(shell: Shell, cases: list[Case], tests: dict[str, str], options: JobOptions) -> list[Case]:
    """As a suite, so that it is budgeted and on record. The model is never shown the fix."""
    client = shell.client
    asked = [Case(id=case.id, input=f"{case.input}\n\n{tests[case.id][:_MOST_SHOWN]}") for case in cases]
    writer = client.upload(experiments.adhoc("exact", options.models.model, _RESTATE))
    job = run_job(shell, SuiteSpec(machine=writer, cases=client.upload_cases(asked), grade=False), options)
    (suite,) = suite_files.suites_of(shell.service, job)
    runs = (detail.run for detail in suite_files.details(shell.service, suite) if detail.run)
    reports = {run.case_id: run.output.strip() for run in runs if run.stop_reason == "finished"}
    if missing := sum(not reports.get(case.id) for case in cases):
        cause = job.reason or f"See: machine runs --job {job.job}"
        raise MachineError(f"{plural(missing, 'message')} could not be restated, so nothing was written. {cause}")
    return [case.model_copy(update={"input": reports[case.id]}) for case in cases]
