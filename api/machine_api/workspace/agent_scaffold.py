"""A new machine around an agent that already exists."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from machine_api.workspace.scaffold import new_machine
from machine_core.definition.agent import FUNCTION_NAME
from machine_core.definition.capture import MACHINE_FILE
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import MachineError, NotFound

_OURS = ("machine", "machines", "rubric")


def new_agent_machine(workspace: Workspace, name: str, agent: str) -> Path:
    """The workspace's own code is linked into the machine's folder, so that each snapshot carries it as it then is."""
    if not FUNCTION_NAME.fullmatch(agent):
        raise MachineError(f"--agent takes MODULE:FUNCTION, such as support.agent:answer, not {agent!r}.")
    top = agent.partition(":")[0].partition(".")[0]
    sources = _own_modules(top, workspace.root)
    if not sources and (top in _OURS or not find_spec(top)):
        raise NotFound(f"There is no module {top} in {workspace.root}, and none is installed. Give --workspace.")
    folder = new_machine(workspace, name)
    for source in sources:
        (folder / source.name).symlink_to(os.path.relpath(source, folder))
    definition = folder / MACHINE_FILE
    definition.write_text(definition.read_text().replace("    rubric=", f'    agent="{agent}",\n    rubric=', 1))
    return folder


def _own_modules(top: str, root: Path) -> list[Path]:
    """This module and those that it imports, as far as they lie in the workspace."""
    found: list[Path] = []
    wanted = [top]
    while wanted:
        name = wanted.pop()
        places = (folder / form for folder in (root, root / "src") for form in (f"{name}.py", name))
        source = next((place for place in places if name not in _OURS and _python_files(place)), None)
        if source and source not in found:
            found.append(source)
            wanted += {module for file in _python_files(source) for module in _imported_by(file)}
    return found


def _python_files(place: Path) -> list[Path]:
    return [place] if place.suffix == ".py" and place.is_file() else list(place.rglob("*.py"))


def _imported_by(file: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):  # running it will say what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
