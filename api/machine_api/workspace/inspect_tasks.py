"""A machine is made around an Inspect task, either for one job or in the workspace, with the files that it needs."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from machine_api.workspace.scaffold import data_of, link_into, new_machine, own_modules
from machine_core.definition.from_inspect import from_inspect
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import DEFAULT_MODEL
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, read_files, require_no_key
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import MachineError, NotFound

_SOURCE = """\
from machine_core import from_inspect, model_from

machine = from_inspect(
    {task},
    name="{name}",
    model=model_from(__file__, {model}),
{settings})
"""
_SANDBOX_FILES = ("Dockerfile", "compose.y*ml", "docker-compose.y*ml")


class NamedTask:
    """This is a task as the command line gives it."""

    def __init__(self, workspace: Workspace, task: str, args: Sequence[str], ranges: Sequence[str]) -> None:
        self._workspace, self._root, self._places = workspace, workspace.root.resolve(), list[Path]()
        path, at, function = task.partition("@")
        if path.endswith(".py"):
            if not (file := Path(path).expanduser().resolve()).is_file():
                raise NotFound(f"There is no file {path}.")
            self._root = self._root if file.is_relative_to(self._root) else file.parent
            self._places, task = self._needed_by(file), f"{file.relative_to(self._root).as_posix()}{at}{function}"
        self._task = task
        self._settings = {"args": list(args), "ranges": dict(map(_range, ranges))}
        from_inspect(task, name="checked", **self._settings)  # type: ignore[arg-type]

    def _needed_by(self, file: Path) -> list[Path]:
        """A task takes its whole folder along. At the top of a workspace, it takes only what it refers to."""
        if file.parent != self._root:
            code = [file.parent]
        else:
            code = [file, *own_modules(file.stem, self._root)]
            code += [found for name in _SANDBOX_FILES for found in self._root.glob(name)]
        return list(dict.fromkeys([*code, *data_of(code, self._root)]))

    def loaded(self, model: str | None, python: str | None) -> Loaded:
        name = "inspect-" + re.sub(r"[^A-Za-z0-9_-]+", "-", re.split("[@/]", self._task)[-1].removesuffix(".py"))[:50]
        require_no_key(source := self._source(name, model, python).encode(), "A task's argument")
        files = {**read_files(self._places, self._root), MACHINE_FILE: source}
        return load_snapshot(Snapshot(machine=name, files={f"{name}/{path}": data for path, data in files.items()}))

    def new_machine(self, name: str, python: str | None) -> Path:
        """The task's files are linked into the machine's folder, so that each snapshot carries them."""
        if self._root != self._workspace.root.resolve():
            raise MachineError(f"The task lies outside the workspace. Move it into {self._workspace.root}.")
        if "/" in name:
            raise MachineError("An Inspect task cannot be a child of another machine. Give it a name without a /.")
        folder = new_machine(self._workspace, name, {MACHINE_FILE: self._source(name, None, python)})
        link_into(folder, self._places, self._root)
        return folder

    def _source(self, name: str, model: str | None, python: str | None) -> str:
        settings = {**self._settings, "python": python}
        lines = "".join(f"    {key}={value!r},\n" for key, value in settings.items() if value)
        task, model = (json.dumps(text, ensure_ascii=False) for text in (self._task, model or DEFAULT_MODEL))
        return _SOURCE.format(task=task, name=name, model=model, settings=lines)


def _range(given: str) -> tuple[str, tuple[float, float] | None]:
    name, _, ends = (part.strip() for part in given.rpartition("="))
    try:
        if name and ends == "none":
            return name, None
        worst, best = map(float, ends.split("..") if name else ())
    except ValueError:
        raise MachineError(f"--range {given}: write SCORE=WORST..BEST, as in quality=1..10, or SCORE=none.") from None
    return name, (worst, best)
