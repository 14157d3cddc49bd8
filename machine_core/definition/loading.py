"""A machine is imported from its snapshot, unless a model wrote its code and no person has approved that yet.

The client and the workers load the very same way, so a file that a snapshot lacks is missed before a job is sent.
"""

import importlib
import itertools
import linecache
import shutil
import sys
import threading
import traceback
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from machine_core.definition.agent_code import clients_allowed, has_agent
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, is_loop_file, loop_of, without_loops
from machine_core.records.errors import SNAPSHOT_PACKAGE, DefinitionError, describe
from machine_core.sandbox.scratch import scratch_folder

# The mark is a line of the code itself, so that no copy, merge or checkout can part the two.
_UNAPPROVED = b"# Written by a model. Not approved: nothing imports this before `machine approve`."
_APPROVED = b"# Written by a model, and approved by a person."

_importing = threading.RLock()
_loads = itertools.count(1)


class NotApproved(DefinitionError):
    """The machine is sound as far as we know, but nobody has read its code."""


def marked(code: str) -> str:
    return f"{_UNAPPROVED.decode()}\n{code}"


def approved(code: bytes) -> bytes:
    return code.replace(_UNAPPROVED, _APPROVED)


def unapproved_paths(files: Mapping[str, bytes]) -> list[str]:
    return sorted(path for path, content in files.items() if path.endswith(".py") and _UNAPPROVED in content)


def require_approved(snapshot: Snapshot) -> None:
    if paths := unapproved_paths(snapshot.files):
        raise NotApproved(
            f"A model wrote machines/{paths[0]}, and nobody has approved it. "
            f"Read it with: machine approve {snapshot.machine}"
        )


@dataclass(frozen=True)
class Loaded:
    machine: Machine
    snapshot: Snapshot
    manifest: Manifest
    counterpart: Machine | None = None


def load_snapshot(snapshot: Snapshot) -> Loaded:
    """Each load is a package of its own, with fresh module-level state. It is unloaded once its machine is dropped."""
    require_approved(snapshot)
    package = f"{SNAPSHOT_PACKAGE}{snapshot.hash[:12]}_{next(_loads)}"
    folder = scratch_folder() / package
    with _importing, clients_allowed(snapshot):
        without_loops(snapshot).unpack(folder)
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
        try:
            machine = _imported(package, snapshot, snapshot.machine)
            counterpart = _counterpart(package, snapshot, machine.counterpart) if machine.counterpart else None
            loaded = Loaded(machine, snapshot, Manifest.of(machine, snapshot.hash, counterpart), counterpart)
        except (Exception, SystemExit) as error:
            place = _place(error, folder) or f"machines/{snapshot.machine}/{MACHINE_FILE}"
            cause = _cause(error, snapshot, package).replace(str(folder), "machines").replace(package, "machines")
            _unload(package, folder)
            raise DefinitionError(f"{place}: {cause}") from None
    weakref.finalize(machine, _unload, package, folder).atexit = False
    return loaded


def _unload(package: str, folder: Path) -> None:
    for cache, own in (
        (sys.modules, f"{package}."),
        (sys.path_importer_cache, f"{folder}/"),
        (linecache.cache, f"{folder}/"),
    ):
        for name in cache.copy():
            if name == own[:-1] or str(name).startswith(own):
                cache.pop(name, None)
    shutil.rmtree(folder, ignore_errors=True)


def _counterpart(package: str, snapshot: Snapshot, name: str) -> Machine:
    if f"{name}/{MACHINE_FILE}" not in snapshot.files:
        raise DefinitionError(
            f"Its counterpart was not found. There must be a machines/{name}/{MACHINE_FILE}, "
            f'and the name must stand in quotes in the definition itself: counterpart="{name}"'
        )
    return _imported(package, snapshot, name)


def _imported(package: str, snapshot: Snapshot, name: str) -> Machine:
    defined = vars(importlib.import_module(".".join([package, *name.split("/"), "machine"]))).get("machine")
    if not isinstance(defined, Machine):
        raise DefinitionError("It must set `machine = define_machine(...)` or `machine = define_child(...)`.")
    if defined.name != name:
        raise DefinitionError(f"It is named {defined.name!r}, but a machine takes its folder's name: {name!r}.")
    return replace(defined, loop=loop_of(snapshot, name), snapshot=snapshot if defined.agent else None)


def _place(error: BaseException, folder: Path) -> str | None:
    """Give the last line of the machine's own code on the way to the error."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        lines.append((error.filename or "", error.lineno))
    own = [(Path(file), line) for file, line in lines if Path(file).is_relative_to(folder)]
    return f"machines/{own[-1][0].relative_to(folder)}:{own[-1][1]}" if own else None


def _cause(error: BaseException, snapshot: Snapshot, package: str) -> str:
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg}"
    if type(error).__name__ == "APIConnectionError" and has_agent(snapshot):
        return 'It calls a model as it is imported. Put the agent in a module of its own: agent="module:function"'
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return describe(error)
    top = error.name.partition(".")[0]
    if top == package and is_loop_file(f"{error.name.rpartition('.')[2]}.py"):
        return "loop.py and loop_NAME.py run only in the loop's sandbox, and cannot be imported. Rename the module."
    if top == package:
        return f"There is no module {error.name} in this machine's folder or an ancestor's, nor in machines/_shared."
    if top in ("machine_api", "machine_core", "machine_workers"):
        remedy = "If `machine init` wrote this machine, move its folder away, and run `machine init` for the new one."
        return f"This release has no module {error.name}. {remedy}"
    if top == "machines" or any(path.endswith(f"/{top}.py") for path in snapshot.files):
        return f"Import a machine's own files relatively, as in `from .rubric import rubric`, not as {error.name}."
    return f"The module {error.name} is not installed. Install it here and on every worker."
