"""Whether commands can be isolated on this computer."""

import os
import shutil
import sys
from functools import cache

from machine_core.errors import MachineError
from machine_core.running.isolation.bubblewrap import command_line, empty_folder, sandbox_user
from machine_core.running.isolation.limits import Limits
from machine_core.running.isolation.process import SandboxFault, ready_process


class NoIsolation(MachineError):
    """Commands are refused here."""


@cache
def isolation_problem() -> str | None:
    """Why commands are refused here, with the remedy."""
    if sys.platform != "linux":
        return "Commands run only in a sandbox, which needs Linux. Use a Linux virtual machine, or a team server."
    if not shutil.which("bwrap"):
        return "Commands run only in a sandbox, which needs bubblewrap. Install it, as with `apt install bubblewrap`."
    try:
        with ready_process(command_line("true", [], empty_folder(Limits()), sandbox_user(), Limits())) as process:
            os.statvfs(process.root / "tmp")
    except (SandboxFault, OSError) as fault:
        return (
            f"Commands run only in a sandbox, and none can be made here. {str(fault).rstrip('.')}. It needs "
            "bubblewrap 0.8 or later, util-linux, and leave to make user namespaces: see docs/sandbox.md."
        )
    return None


def require_isolation() -> None:
    if problem := isolation_problem():
        raise NoIsolation(problem)
