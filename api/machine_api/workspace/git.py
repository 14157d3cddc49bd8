"""Running git."""

import subprocess
from pathlib import Path

from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt


def git(folder: Path, *arguments: str, given: bytes | None = None) -> bytes:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "-C", folder, *arguments], input=given, capture_output=True
        )
    except FileNotFoundError:
        raise MachineError("git is not installed.") from None
    if done.returncode:
        raise MachineError(f"git says: {excerpt(done.stderr.decode(errors='replace'), 300)}")
    return done.stdout
