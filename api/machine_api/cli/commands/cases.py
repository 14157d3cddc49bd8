"""check-cases."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.following import run_job
from machine_api.cli.shell import CaseFlags, Detach, Exit, Shell
from machine_api.cli.views.outcome import present
from machine_api.client import JobOptions
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_CASE_ID_LENGTH, MAX_CONCURRENCY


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
    spec = CheckCasesSpec(cases=shell.client.upload_cases(found))
    return present(shell, run_job(shell, spec, JobOptions(concurrency=concurrency), detach=detach))
