"""This writes new workspaces and new machines, also around an agent that already exists."""

import ast
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from machine_core.definition.agent import FUNCTION_NAME
from machine_core.definition.agent_code import interpreter, version_under
from machine_core.definition.config import CONFIG_FILE
from machine_core.definition.machine import DEFAULT_MODEL, check_name
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import CASE_FILES, MACHINE_FILE, size_in_snapshot
from machine_core.definition.workspace import Workspace
from machine_core.models.variables import Keys
from machine_core.records.errors import Conflict, MachineError, NotFound
from machine_core.records.limits import MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILES

_CONFIG = """\
project = {project}

[defaults]
# harness = "openrouter"  # or tinker, openai, local, echo
# budget = 1              # dollars a job, or "none"
# trials = 3
early_stop = true         # a comparison stops once its verdict is clear

# Dollars per million tokens, for a model whose price is not known.
# [prices."my-model"]
# input = 0.20
# output = 0.60
"""

_MACHINE = {
    MACHINE_FILE: """\
from machine_core import check, define_machine, instructions_from, judge, model_from

from .rubric import rubric

machine = define_machine(
    name="{name}",
    intent="Answer a question briefly.",
    instructions=instructions_from(__file__),
    model=model_from(__file__, "{model}"),
    rubric=rubric,
    evaluator={{
        "brief": check("word-limit", lambda run: len(run.output.split()) <= 50),
        "correct": judge(),
    }},
)
""",
    "rubric.py": """\
from machine_core import Criterion

rubric = {{
    "brief": Criterion("At most 50 words."),
    "correct": Criterion("Answers the question correctly.", weight=3),
}}
""",
    "instructions.md": "Answer the question correctly, in at most 50 words.\n",
    "cases.json": """\
[
  {{"input": "Which planet is nearest to the Sun?", "expected": "Mercury"}},
  "Why is the sky blue?",
  "What does a compiler do?"
]
""",
}

_CHILD = {
    MACHINE_FILE: """\
from machine_core import define_child, instructions_from, judge, model_from

from ..machine import machine as parent
from .rubric import rubric

machine = define_child(
    parent,
    name="{name}",
    intent="Do what {parent} does, for a beginner.",
    instructions=instructions_from(__file__),
    model=model_from(__file__),
    rubric=rubric,
    evaluator={{"{slug}": judge()}},
)
""",
    "rubric.py": """\
from machine_core import Criterion

rubric = {{"{slug}": Criterion("A beginner could follow it.")}}
""",
    "instructions.md": "Write for a beginner.\n",
}

_OURS = ("machine", "machines", "rubric")
_NO_DATA = {"machines", "src", CONFIG_FILE, MODEL_FILE, *CASE_FILES}


def shipped_machines() -> Path:
    """They lie in the wheel, or for an editable install in the checkout."""
    package = Path(__file__).parents[1]
    return package / "shipped" if (package / "shipped").is_dir() else package.parent.parent / "machines"


def init_workspace(root: Path) -> list[str]:
    """The names of what was made."""
    (root / "machines").mkdir(parents=True, exist_ok=True)
    made = []
    if not (root / CONFIG_FILE).exists():
        project = json.dumps(Workspace(root.resolve()).project, ensure_ascii=False)
        (root / CONFIG_FILE).write_text(_CONFIG.format(project=project), encoding="utf-8")
        made.append(CONFIG_FILE)
    for source in sorted(shipped_machines().iterdir()):
        if (source / MACHINE_FILE).is_file() and not (target := root / "machines" / source.name).exists():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile)
            made.append(source.name)
    return made


def new_machine(workspace: Workspace, name: str, files: Mapping[str, str] | None = None) -> Path:
    parent, _, slug = check_name(name).rpartition("/")
    if parent:
        workspace.resolve(parent)
    folder = workspace.machines / name
    if folder.exists() or (parent and folder.with_suffix(".py").exists()):
        raise Conflict(f"{folder} is taken. Choose another name.")
    folder.mkdir(parents=True)
    words = {"name": name, "parent": parent, "slug": slug, "model": DEFAULT_MODEL}
    usual = {file: template.format(**words) for file, template in (_CHILD if parent else _MACHINE).items()}
    for file, text in (files or usual).items():
        (folder / file).write_text(text, encoding="utf-8")
    return folder


def new_agent_machine(workspace: Workspace, name: str, agent: str, python: str | None) -> Path:
    """The agent's code and data are linked into the machine's folder, so that each snapshot carries them."""
    if not FUNCTION_NAME.fullmatch(agent):
        raise MachineError(f"--agent takes MODULE:FUNCTION, such as support.agent:answer, not {agent!r}.")
    root, top = workspace.root.resolve(), agent.partition(":")[0].partition(".")[0]
    sources = own_modules(top, root)
    with Keys(folder=root).in_use():
        if python and not interpreter(python):
            raise NotFound(f"There is no interpreter {python}. Give its path from {root}, such as .venv/bin/python.")
        if not sources and (top in _OURS or not version_under(python, top)):
            raise NotFound(f"There is no module {top} in {root}, and none is installed. Give --workspace or --python.")
    folder = new_machine(workspace, name).resolve()
    link_into(folder, [*sources, *data_of(sources, root)], root)
    settings = {"agent": agent, "python": python}
    lines = "".join(f"    {key}={json.dumps(value, ensure_ascii=False)},\n" for key, value in settings.items() if value)
    definition = folder / MACHINE_FILE
    definition.write_text(definition.read_text().replace("    rubric=", f"{lines}    rubric=", 1))
    return folder


def link_into(folder: Path, sources: Iterable[Path], root: Path) -> None:
    for source in sources:
        (link := folder.resolve() / source.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)  # The agent's own instructions.md takes the place of ours.
        link.symlink_to(os.path.relpath(source, link.parent))


def data_of(sources: list[Path], root: Path) -> Iterator[Path]:
    """List the workspace's files and folders that the code names, while they take at most half of a snapshot."""
    nodes = (node for source in sources for file in _python_files(source) for node in _nodes_of(file))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    named = {text.lstrip("./").partition("/")[0] for text in texts} - _NO_DATA
    named -= {source.relative_to(root).parts[0] for source in sources} | {source.name for source in sources}
    files, size = MAX_SNAPSHOT_FILES // 2, MAX_SNAPSHOT_BYTES // 2
    for place in sorted(entry for entry in root.iterdir() if entry.name in named and entry.suffix != ".py"):
        if place.exists() and (needs := size_in_snapshot(place, root)) and needs[0] <= files and needs[1] <= size:
            files, size = files - needs[0], size - needs[1]
            yield place


def own_modules(top: str, root: Path) -> list[Path]:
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


def _nodes_of(file: Path) -> Iterator[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):  # running it will say what is wrong
        yield from ast.walk(ast.parse(file.read_bytes()))


def _imported_by(file: Path) -> Iterator[str]:
    for node in _nodes_of(file):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
