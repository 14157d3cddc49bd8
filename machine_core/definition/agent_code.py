"""This module tells which code a machine's agent is, and which installed packages that code imports."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

from machine_core.definition.agent import AgentFunction
from machine_core.definition.snapshot import Snapshot
from machine_core.models.variables import UNSET_KEY, UNSET_URL
from machine_core.records.errors import SNAPSHOT_PACKAGE, DefinitionError

_WHILE_IMPORTING = {
    **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), UNSET_KEY),
    **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), UNSET_URL),
}


def imported_packages(snapshot: Snapshot) -> dict[str, str]:
    """Give their versions on this computer, and our own."""
    modules = set[str]()
    for source in (source for path, source in snapshot.files.items() if path.endswith(".py")):
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    modules.add(node.module)
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"machine_core"}
    owners = packages_distributions() if tops else {}  # it reads every package's list of files
    return {
        name: version(name) for name in sorted({"machine-core", *(one for top in tops for one in owners.get(top, ()))})
    }


@contextmanager
def clients_allowed(snapshot: Snapshot) -> Iterator[None]:
    """An agent may make its client at import, which fails without a key. Only its own process ever uses that client."""
    sources = (source for path, source in snapshot.files.items() if path.endswith("/machine.py"))
    has_agent = any(re.search(rb"\bagent\s*=", source) for source in sources)
    added = {name: value for name, value in _WHILE_IMPORTING.items() if has_agent and name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def installed_code(agent: AgentFunction, snapshot: Snapshot) -> str | None:
    """The version of what holds the function. None if the snapshot does."""
    top = re.split("[.:]", agent.name)[0]
    parts = {part for path in snapshot.files for part in path.split("/")[1:]}
    if top.startswith(SNAPSHOT_PACKAGE) or (isinstance(agent.target, str) and parts & {top, f"{top}.py"}):
        return None
    return _version_of(top)


@cache
def _version_of(module: str) -> str:
    if not (found := find_spec(module)):
        raise DefinitionError(f"The agent's module {module} is neither in the machine's folder nor installed.")
    places = [Path(place) for place in found.submodule_search_locations or [found.origin or ""]]
    if "site-packages" in places[0].parts and (owners := packages_distributions().get(module)):
        return f"{owners[0]} {version(owners[0])}"
    # A checkout changes without a new version.
    files = sorted(file for place in places for file in ([place] if place.is_file() else place.rglob("*.py")))
    return f"{module} sha256:{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"
