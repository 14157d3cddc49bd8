"""An engine is podman or Docker. Their command lines are nearly the same, so its name is all that we need of it."""

import shutil
import subprocess
from contextlib import suppress

from machine_core.sandbox.commands import run_on_host
from machine_core.sandbox.environments.settings import EnvironmentSettings

_ENGINES = ("podman", "docker")
_SECONDS_TO_ANSWER = 60

_working: set[str] = set()  # A failure is not remembered, so that a paused job can go on once an engine is installed.


def find_engine() -> str | None:
    chosen = EnvironmentSettings.read().builder
    return next((engine for engine in _ENGINES if chosen in (None, engine) and _works(engine)), None)


def _works(engine: str) -> bool:
    """Docker's client is often installed without a daemon that it may use."""
    if engine not in _working and shutil.which(engine):
        with suppress(subprocess.SubprocessError):
            subprocess.run([engine, "info"], capture_output=True, check=True, timeout=_SECONDS_TO_ANSWER)
            _working.add(engine)
    return engine in _working


def ask(engine: str, *args: str, input: bytes = b"") -> str:
    return run_on_host([engine, *args], f"{engine} {args[0]} failed", input=input).decode(errors="replace").strip()


def succeeds(engine: str, *args: str) -> bool:
    return not subprocess.run([engine, *args], stdin=subprocess.DEVNULL, capture_output=True).returncode
