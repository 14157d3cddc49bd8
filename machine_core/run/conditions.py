"""A run also depends on what its worker has installed and set. No job says that, so each run of a suite records it."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from machine_core.agents.context import RUN_SECONDS
from machine_core.agents.registry import AGENTS
from machine_core.definition.agent import AgentCommand
from machine_core.definition.agent_code import imported_checkouts, imported_packages, interpreter
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.models.route import Route


def conditions_here(loaded: Loaded, routes: Sequence[Route], deadline: float) -> dict[str, str]:
    """Each is named as a reason names it. `routes` are the speakers'."""
    speakers = [*filter(None, (loaded.machine, loaded.counterpart))]
    found = {f"the version of {name}": version for name, version in imported_packages(loaded.snapshot).items()}
    found["a setting of the machine"] = _digest([*map(_settings, speakers)])
    if deadline != RUN_SECONDS:
        found["MACHINE_RUN_TIMEOUT"] = f"{deadline:g}"
    for speaker, route in zip(speakers, routes, strict=False):
        python = route.python or speaker.python
        found |= {f"the code of {name}": code for name, code in imported_checkouts(loaded.snapshot, python).items()}
        if python:
            found[f"the environment of {python}"] = _digest(_program(interpreter(python)))
        if isinstance(speaker.agent, AgentCommand):
            found[f"the program {speaker.agent.name}"] = _digest(_command(speaker.agent))
        if route.program:
            found[f"the program {route.program}"] = _digest(_harness(route.program))
        for one in route.with_mapped:
            found[f"the address of {one.provider}"] = address_of(one)
            if one.model.endswith(".gguf"):
                found[f"the file {one.model}"] = _digest([*_stamps([Path(one.model)])])
    return found


def address_of(route: Route) -> str:
    """A worker's variable may give the address, with a password in it, so only a hash is kept."""
    return _digest([route.url, route.entry])


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value, bytes_mode="hex", fallback=str)).hexdigest()[:12]


def _settings(machine: Machine) -> object:
    """The same files give other settings if they read a variable, or a file outside the machine's folder."""
    command = machine.agent if isinstance(machine.agent, AgentCommand) else None
    limits = machine.max_steps, machine.max_turns, machine.drop_old_results
    return machine.instructions, machine.temperature, machine.sampling, limits, machine.environment, command


def _harness(name: str) -> object:
    module = sys.modules[type(AGENTS[name]).__module__]  # It may be a plug-in's.
    return _program(shutil.which(name)), Path(module.__file__).read_bytes() if module.__file__ else None


def _command(agent: AgentCommand) -> object:
    """Its code lies with a program that it names, or in a folder that every sandbox is shown."""
    from machine_core.sandbox.bubblewrap.programs import extra_folders, programs_for

    sandbox = programs_for(agent.name, agent.arguments[1:])
    search_path = os.pathsep.join([*map(str, sandbox.search_path), *os.get_exec_path()])
    named = [_program(path) for path in (shutil.which(agent.name, path=search_path), *sandbox.links.values())]
    return named, [*_stamps(file for folder in extra_folders() for file in _files_in(folder))]


def _program(path: Path | str | None) -> object:
    """A program is often a short script, so the packages that were installed with it count too."""
    if not path:
        return None
    real = Path(path).resolve()
    prefixes = {one.parent.parent for one in (Path(path), real)}
    packages = sorted(one.name for prefix in prefixes for one in prefix.glob("lib/python*/*-packages/*.dist-info"))
    return packages, [*_stamps([real, *(folder / "package.json" for folder in real.parents[:3])])]


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__", ".git"})
        yield from (Path(parent, name) for name in sorted(files))


def _stamps(files: Iterable[Path]) -> Iterator[tuple[bytes, int, int]]:
    """Reading gigabytes would slow every suite, so a file is known by its size and its time."""
    for file in files:
        with suppress(OSError):
            status = file.stat()
            yield bytes(file), status.st_size, status.st_mtime_ns
