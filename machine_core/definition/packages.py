"""The installed packages that a machine's code imports."""

import ast
import sys
from contextlib import suppress
from importlib.metadata import packages_distributions, version

from machine_core.definition.snapshot import Snapshot


def imported_packages(snapshot: Snapshot) -> dict[str, str]:
    """Their versions on this computer, and our own."""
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
