"""An engine is podman or Docker. Their command lines are nearly the same, so its name is all that we need of it."""

import json
import shutil
import subprocess
from contextlib import suppress

from machine_core.sandbox.commands import run_on_host
from machine_core.sandbox.environments.settings import EnvironmentSettings

_ENGINES = ("podman", "docker")
_DOCKERS_LIMITS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpu": "CpuCfsQuota"}
_SECONDS_TO_ANSWER = 60

_known: dict[str, set[str]] = {}  # A failure is not remembered, so a paused job can go on once an engine is installed.


def find_engine() -> str | None:
    chosen = EnvironmentSettings.read().builder
    return next((name for name in _ENGINES if chosen in (None, name) and controllers_of(name) is not None), None)


def controllers_of(engine: str) -> set[str] | None:
    """Name what it can limit, or give None if it does not work. Docker's client is often there without a daemon."""
    if engine not in _known and shutil.which(engine):
        with suppress(subprocess.SubprocessError, ValueError, KeyError):
            command = [engine, "info", "--format={{json .}}"]
            info = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_SECONDS_TO_ANSWER))
            if engine == "podman":
                _known[engine] = set(info["host"]["cgroupControllers"] or ())
            elif not info.get("ServerErrors"):
                _known[engine] = {name for name, key in _DOCKERS_LIMITS.items() if info[key]}
    return _known.get(engine)


def ask(engine: str, *args: str) -> str:
    return run_on_host([engine, *args], f"{engine} {args[0]} failed", input=b"").decode(errors="replace").strip()


def succeeds(engine: str, *args: str) -> bool:
    return not subprocess.run([engine, *args], stdin=subprocess.DEVNULL, capture_output=True).returncode
