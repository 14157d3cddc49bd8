"""Which cases were kept."""

from machine_api.cli.shell import Shell
from machine_api.cli.terminal import styled
from machine_api.cli.views.shown import Shown
from machine_api.service.records import Job
from machine_core.jobs.check_cases import CaseCheckReport
from machine_core.records.text import excerpt, plural


def checked(shell: Shell, job: Job, result: CaseCheckReport | None, verbose: bool) -> Shown:
    if result is None:
        return Shown()
    for case in result.discarded:
        shell.terminal.line(styled("discarded ", "red"), f"{excerpt(case.id)}: {excerpt(case.input, 70)}")
        shell.terminal.line("  " + case.reason.replace("\n", "\n  ") if case.reason else "")
    shell.terminal.line(f"Kept {result.kept:,} of {plural(result.checked, 'case')}.")
    if job.errors:
        shell.terminal.line(styled(f"{plural(job.errors, 'case')} could not be checked.", "yellow"))
    return Shown(result.model_dump(), refused=bool(result.discarded))
