"""Cases that were added to a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.views.shown import Shown
from machine_api.service.records import Job
from machine_api.workspace.case_files import CaseFile
from machine_core.improve.specialize.more_cases import Drafted
from machine_core.records.case import Case
from machine_core.records.errors import Conflict
from machine_core.records.text import plural


def drafted(shell: Shell, job: Job, result: Drafted | None, verbose: bool, out: Path | None = None) -> Shown:
    """Whichever command shows the job's end also writes its cases."""
    if result is None:
        return Shown()
    if job.project != shell.workspace.project or job.machine not in shell.workspace.names():
        raise Conflict(f"This is not the workspace of {job.machine}. Go there, and run: machine watch {job.job}")
    file = CaseFile.of(shell.workspace, job.machine, held_out=result.held_out, out=out)
    document = add(shell, file, result.cases, result.checked, result.dropped)
    shell.terminal.facts(("lost batches", f"{count} × {reason}") for reason, count in result.failed_batches.items())
    short = f", of the {result.wanted} wanted" if len(result.cases) < result.wanted else ""
    spent = formats.money(job.spent, job.unpriced)
    shell.terminal.line(
        f"{result.author} wrote {len(result.cases)}{short}, for {spent}. Read them: no answer is verified."
    )
    return Shown({**document, "wanted": result.wanted, "failed_batches": result.failed_batches})


def add(
    shell: Shell, file: CaseFile, cases: Sequence[Case], checked: int, dropped: Mapping[str, int]
) -> dict[str, Any]:
    """Writes them, says so, and gives the document."""
    added = file.add(cases)
    shell.terminal.line(f"Kept {len(cases):,} of {checked:,}, and added {plural(len(added), 'case')} to {file.path}.")
    shell.terminal.facts(("dropped", f"{count:,} × {reason}") for reason, count in dropped.items())
    return {"checked": checked, "kept": len(cases), "added": len(added), "file": str(file.path), "dropped": dropped}
