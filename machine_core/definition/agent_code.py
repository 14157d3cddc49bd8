"""This module tells which code a machine's agent is, and which installed packages that code imports."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from inspect import getsource
from pathlib import Path

from machine_core.definition import installed
from machine_core.definition.agent import AgentFunction, InspectTask, OutsideAgent
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, lineage
from machine_core.models.variables import UNSET_KEY, UNSET_URL, keys_in_use
from machine_core.records.errors import SNAPSHOT_PACKAGE, DefinitionError
from machine_core.records.text import excerpt

_WHILE_IMPORTING = {
    **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), UNSET_KEY),
    **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), UNSET_URL),
}


def imported_packages(snapshot: Snapshot) -> dict[str, str]:
    """Give their versions on this computer, and our own."""
    return {name: version(name) for name in sorted({"machine-core", *_owners(_imported_modules(snapshot))})}


def imported_checkouts(snapshot: Snapshot, python: str | None) -> dict[str, str]:
    """Hash each module that it imports from neither its own files nor an installed package."""
    own = {part.removesuffix(".py") for path in snapshot.files for part in path.split("/")}
    if not (modules := sorted(_imported_modules(snapshot) - own - {"__main__"})):
        return {}
    if path := python and interpreter(python):
        return dict(json.loads(_ask(path, "--checkouts", *modules)))
    return installed.checkouts(modules)


@cache  # It reads every package's list of files.
def _owners(modules: frozenset[str]) -> set[str]:
    owners = packages_distributions() if modules else {}
    return {one for module in modules for one in owners.get(module, ())}


def _imported_modules(snapshot: Snapshot) -> frozenset[str]:
    modules = set[str]()
    for source in (source for path, source in snapshot.files.items() if path.endswith(".py")):
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    modules.add(node.module)
    return frozenset(module.partition(".")[0] for module in modules) - sys.stdlib_module_names - {"machine_core"}


def has_agent(snapshot: Snapshot) -> bool:
    sources = (source for path, source in snapshot.files.items() if path.endswith("/machine.py"))
    return any(re.search(rb"\bagent\s*=", source) for source in sources)


@contextmanager
def clients_allowed(snapshot: Snapshot) -> Iterator[None]:
    """An agent may make its client at import, which fails without a key. Only its own process ever uses that client."""
    wanted = _WHILE_IMPORTING if has_agent(snapshot) else {}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def installed_code(agent: OutsideAgent, snapshot: Snapshot, python: str | None) -> str | None:
    """Give the version of what holds a function. It is None if the snapshot does, or if its Python is not here."""
    if isinstance(agent, InspectTask) and agent.file:
        return _version_of_task_file(agent.file, snapshot)
    if not isinstance(agent, AgentFunction):
        return None
    top = re.split("[.:]", agent.name)[0]
    parts = {part for path in snapshot.files for part in path.split("/")[1:]}
    if top.startswith(SNAPSHOT_PACKAGE) or (isinstance(agent.target, str) and parts & {top, f"{top}.py"}):
        return None
    if (found := version_under(python, top)) == "":
        raise DefinitionError(
            f"The agent's module {top} is neither in the machine's folder nor installed. Give python= if it has an "
            "environment of its own. `machine new NAME --agent MODULE:FUNCTION` links a workspace's code."
        )
    return found


def _version_of_task_file(file: str, snapshot: Snapshot) -> str:
    """Any file of the machine's but its definition and its model may change how the task scores."""
    if not any(f"{owner}/{file}" in snapshot.files for owner in lineage(snapshot.machine)):
        raise DefinitionError(
            f"There is no {file} in the machine's folder. `machine new NAME --inspect FILE@TASK` links a task there."
        )
    own = {path: data for path, data in snapshot.files.items() if Path(path).name not in (MACHINE_FILE, MODEL_FILE)}
    return f"sha256:{Snapshot(machine=snapshot.machine, files=own).hash[:12]}"


def version_under(python: str | None, module: str) -> str | None:
    """It is empty if the module is not installed, and None if there is no such interpreter."""
    path = interpreter(python) if python else None
    return None if python and not path else _version_of(module, path)


@cache
def _version_of(module: str, python: Path | None) -> str:
    return _ask(python, module) if python else installed.version_of(module)


def _ask(python: Path, *question: str) -> str:
    done = subprocess.run([python, "-c", getsource(installed), *question], cwd="/", capture_output=True, text=True)
    if done.returncode:
        raise DefinitionError(f"{python} must be Python 3.10 or later. It said: {excerpt(done.stderr[-300:], 300)}")
    return done.stdout.strip()


def interpreter(python: str) -> Path | None:
    """It may be a path from the workspace, a virtual environment's folder, or a program on PATH."""
    place = keys_in_use().folder / os.path.expanduser(python)  # noqa: PTH111
    found = next(filter(None, map(shutil.which, (str(place.absolute()), str(place / "bin/python"), python))), None)
    return Path(found).absolute() if found else None
