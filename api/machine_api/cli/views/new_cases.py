"""These views show which cases were kept, and which were added to a file."""

from pathlib import Path
from typing import Any

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown, Terminal, styled
from machine_api.operations.cases import add_drafted
from machine_api.service.records import Job
from machine_api.workspace.case_files import Added
from machine_core.improve.specialize.case_writing import Drafted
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


def drafted(shell: Shell, job: Job, result: Drafted | None, verbose: bool, out: Path | None = None) -> Shown:
    """Whichever command shows the job's end also writes its cases."""
    if result is None:
        return Shown()
    document = added(shell.terminal, add_drafted(shell.client, job, result, out))
    shell.terminal.facts(("lost batches", f"{count} × {reason}") for reason, count in result.failed_batches.items())
    short = f", of the {result.wanted} wanted" if len(result.cases) < result.wanted else ""
    spent = formats.money(job.spent, job.unpriced)
    shell.terminal.line(
        f"{result.author} wrote {len(result.cases)}{short}, for {spent}. Read them: no answer is verified."
    )
    return Shown({**document, "wanted": result.wanted, "failed_batches": result.failed_batches})


def added(terminal: Terminal, cases: Added) -> dict[str, Any]:
    """Say what was written, and give the document."""
    kept, new = len(cases.kept), len(cases.added)
    terminal.line(f"Kept {kept:,} of {cases.checked:,}, and added {plural(new, 'case')} to {cases.file}.")
    terminal.facts(("dropped", f"{count:,} × {reason}") for reason, count in cases.dropped.items())
    return {"checked": cases.checked, "kept": kept, "added": new, "file": str(cases.file), "dropped": cases.dropped}
