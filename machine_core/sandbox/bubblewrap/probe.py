"""Whether commands can be isolated on this computer."""

import os
import platform
import shutil
import sys
from functools import cache

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import NoIsolation, SandboxFault
from machine_core.sandbox.bubblewrap.command_line import command_line, empty_folder, sandbox_user
from machine_core.sandbox.bubblewrap.process import ready_process
from machine_core.sandbox.bubblewrap.programs import EXTRA_FOLDERS_VARIABLE
from machine_core.sandbox.limits import LONGEST_TIMEOUT, Limits
from machine_core.sandbox.protocol import CommandResult


@cache
def isolation_problem() -> str | None:
    """Why commands are refused here, with the remedy."""
    if platform.system() != "Linux":
        return "Commands run only in a sandbox, which needs Linux. Use a Linux virtual machine, or a team server."
    if not shutil.which("bwrap"):
        return "Commands run only in a sandbox, which needs bubblewrap. Install it, as with `apt install bubblewrap`."
    try:
        python = _start_python()
    except (SandboxFault, OSError) as fault:
        return (
            f"Commands run only in a sandbox, and none can be made here. {str(fault).rstrip('.')}. It needs "
            "bubblewrap 0.8 or later, util-linux, and leave to make user namespaces: see docs/reference/sandbox.md."
        )
    if python.exit_code:
        return (
            f"Commands run only in a sandbox, and Python does not start in one: {excerpt(python.stderr, 200)}. Let "
            f"every user read {sys.prefix}, and name any other folder it needs in {EXTRA_FOLDERS_VARIABLE}."
        )
    return None


def _start_python() -> CommandResult:
    limits = Limits()
    with ready_process(command_line("python", ["-c", ""], empty_folder(limits), sandbox_user(), limits)) as process:
        os.statvfs(process.root / "tmp")  # files and limits depend on our seeing in
        return process.run(LONGEST_TIMEOUT, limits.output_bytes, lambda: None)


def require_isolation() -> None:
    if problem := isolation_problem():
        raise NoIsolation(problem)
