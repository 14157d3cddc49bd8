"""check-cases, and the verbs of `cases`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.commands.git_cases import from_git
from machine_api.cli.following import run_job
from machine_api.cli.shell import CaseFlags, Detach, Exit, ModelFlags, Shell
from machine_api.cli.views import new_cases
from machine_api.cli.views.outcome import present
from machine_api.client import JobOptions
from machine_api.improve import cases as more_cases
from machine_api.service.records import Reason
from machine_api.workspace.case_files import CaseFile
from machine_core.improve.specialize.author import AUTHOR_MODEL
from machine_core.improve.specialize.more_cases import MAX_DRAFTED_CASES
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_CASE_ID_LENGTH, MAX_CONCURRENCY

HeldOut = Annotated[bool, Option("--holdout", help="Add to the held-out cases, and not to the training ones.")]
Out = Annotated[Path | None, Option(help="Add to this .json or .jsonl file. By default, the machine's own.")]


def check_cases(
    shell: Shell,
    cases: CaseFlags,
    name: Annotated[str | None, Argument(help="Check this machine's cases and held-out cases.")] = None,
    concurrency: Annotated[int | None, Option(min=1, max=MAX_CONCURRENCY, help="The most cases at a time.")] = None,
    detach: Detach = False,
) -> Exit:
    """Each code case's tests must fail before its solution, and pass after it. Exits 1 if any is discarded."""
    if name is None and cases.file is None:
        raise MachineError("Name a machine, or give --cases FILE.")
    name = shell.workspace.resolve(name) if name else ""
    found = shell.client.read_cases(name, cases.choice)
    if not (cases.file or cases.held_out) and shell.workspace.case_file(name, held_out=True):
        held_out = shell.client.read_cases(name, replace(cases.choice, held_out=True))
        found += [case.model_copy(update={"id": f"holdout/{case.id}"[:MAX_CASE_ID_LENGTH]}) for case in held_out]
    environment = shell.workspace.environment_of(name) if name else None
    spec = CheckCasesSpec(cases=shell.client.upload_cases([case.within(environment) for case in found]))
    return present(shell, run_job(shell, spec, JobOptions(concurrency=concurrency), detach=detach))


def draft(
    shell: Shell,
    flags: ModelFlags,
    name: str,
    count: Annotated[int, Option(min=1, max=MAX_DRAFTED_CASES, help="How many to add.")] = 20,
    held_out: HeldOut = False,
    focus: Annotated[str | None, Option(help="What they are to test. By default, the machine's intent.")] = None,
    author_model: Annotated[str | None, Option(help=f"Who writes them. By default, {AUTHOR_MODEL}.")] = None,
    out: Out = None,
) -> Exit:
    """Have a model write more cases like a machine's own. Each is checked, and none is like one that it has."""
    name = shell.workspace.resolve(name)
    CaseFile.of(shell.workspace, name, held_out=held_out, out=out)
    spec, options = more_cases.draft_spec(
        shell.client, name, count, flags.options, held_out=held_out, focus=focus, author=author_model
    )
    return present(shell, run_job(shell, spec, options), view=partial(new_cases.drafted, out=out))


def from_runs(
    shell: Shell,
    name: str,
    only: Annotated[Reason | None, Option(help="Only such runs. By default, all three kinds.")] = None,
    since: Annotated[str | None, Option(help="Only runs younger than this, such as 7d.")] = None,
    held_out: HeldOut = False,
    out: Out = None,
) -> None:
    """Make cases of marked, corrected or failed runs. A correction becomes the expected answer."""
    name = shell.workspace.resolve(name)
    file = CaseFile.of(shell.workspace, name, held_out=held_out, out=out)
    oldest = formats.parse_since(since)
    found = more_cases.from_runs(shell.client, name, file, held_out=held_out, only=only, since=oldest)
    document = new_cases.add(shell, file, found.cases, found.checked, found.dropped)
    if unanswered := sum(case.expected is None for case in found.cases):
        shell.terminal.line(f"Without an expected answer: {unanswered:,}. Write one, if a grader needs it.")
    shell.terminal.document(document)


CASES = {"draft": draft, "from-runs": from_runs, "from-git": from_git, "check": check_cases}
