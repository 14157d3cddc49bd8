"""This finds which of the host's programs a command can run, and the read-only folders that they need."""

import json
import os
import re
import shutil
import site
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from machine_core.records.faults import SetupFault

EXTRA_FOLDERS_VARIABLE = "MACHINE_SANDBOX_FOLDERS"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"

_PACKAGE = Path(__file__).parents[2]
_INSTALLED = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")
_SYSTEM = (
    *(Path(prefix, name) for prefix in ("/usr", "/usr/local") for name in (*_INSTALLED, "share")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "ssl/certs", "ssl/openssl.cnf")),
)
_RUNTIMES = ("node", "npm", "npx", "julia")  # scripts start these without naming them in the command
_WORD = re.compile(r"(?<![\w./+-])\w[\w.+-]*(?![\w./+-])")
_PATH = re.compile(r"(?<![\w./+-])/[\w./+-]+")
_PYTHON_OR_PYTEST = re.compile(r"/.*/bin/(python[\d.]*|pytest)")
_MOST_WORDS = 200


@dataclass(frozen=True)
class Programs:
    folders: list[Path]
    links: dict[str, Path]  # for the front of PATH
    search_path: list[Path]
    concealed: list[Path]
    environment: dict[str, str]


def programs_for(command: str, args: Sequence[str]) -> Programs:
    words = _WORD.findall(" ".join(args))[:_MOST_WORDS] if Path(command).name in ("sh", "bash") else []
    names = {*_RUNTIMES, *(name for name in (command, *words) if "/" not in name and not _comes_with_python(name))}
    found = {name: program for name in sorted(names) if (program := _find(name, os.environ.get("PATH", "")))}
    extra = extra_folders()
    installations = [folder for program in found.values() for folder in _installation(program)]
    named = _PATH.findall(" ".join(args))[:_MOST_WORDS] if words else []
    installations += [folder for path in {command, *named} for folder in _named_python(path)]
    return Programs(
        folders=_outermost([*_system_folders(), *_python_folders(), *installations, *extra]),
        links=found | {name: Path(sys.executable) for name in ("python", "python3") if not _is_this_python(name)},
        search_path=[Path(sys.executable).parent, *(folder / "bin" for folder in extra)],
        # An installed copy carries the shipped machines, with their solutions and hidden tests.
        concealed=[folder for folder in [_PACKAGE.parent / "machine_api"] if folder.is_dir()],
        environment={"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {},
    )


def _named_python(path: str) -> list[Path]:
    """Give the code folders of a Python that is named by its full path, and of the one that its venv was made from."""
    if not (_PYTHON_OR_PYTEST.fullmatch(path) and os.access(path, os.X_OK)) or is_system(Path(path).parent):
        return []
    python = Path(os.path.normpath(path))
    python = python.with_name("python") if python.name == "pytest" else python
    settings = [file for file in [python.parents[1] / "pyvenv.cfg"] if file.exists()]
    programs = [program for program in (python, *_links_to(python)) if not is_system(program.parent)]
    return [*settings, *(folder for program in programs for folder in _installation(program))]


@lru_cache(maxsize=1024)
def _comes_with_python(name: str) -> bool:
    folder = Path(sys.executable).parent
    return name in ("python", "python3") or (not is_system(folder) and shutil.which(name, path=folder) is not None)


def _is_this_python(name: str) -> bool:
    beside = Path(sys.executable).with_name(name)
    return beside.exists() and beside.samefile(sys.executable)


def is_system(path: Path) -> bool:
    return any(path.resolve().is_relative_to(folder) for folder in _SYSTEM)


@cache
def _system_folders() -> list[Path]:
    """Where /bin is a link to /usr/bin, it is bound like a folder."""
    return [folder for folder in (*_SYSTEM, *(Path("/", name) for name in _INSTALLED)) if folder.exists()]


@cache
def _python_folders() -> list[Path]:
    base = Path(sys.base_prefix)
    prefixes = {Path(sys.prefix), base, base.resolve(), Path(sys.executable).resolve().parents[1]}
    folders = [prefix / name for prefix in prefixes for name in (*_INSTALLED, "pyvenv.cfg")]
    folders += [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    return [folder for folder in (*folders, *_links_to(Path(sys.executable)), _PACKAGE) if folder.exists()]


def _links_to(program: Path) -> list[Path]:
    """A virtual environment's Python may lead to the real one by way of a link elsewhere."""
    if not program.is_symlink():
        return []
    target = Path(os.path.normpath(program.parent / program.readlink()))
    return [target, *_links_to(target)]


@lru_cache(maxsize=1024)
def _find(name: str, search_path: str) -> Path | None:
    """Give the real file of a program on the host's PATH, unless the system's folders supply it anyway."""
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        if found := shutil.which(name, path=folder):
            program = Path(found).resolve()
            if is_system(Path(folder)):
                return None if is_system(program) else program
            if name == "julia" and (program.name == "julialauncher" or program.with_name("juliaup").exists()):
                return _juliaup_default()
            if _installation(program):
                return program
    return None


def _juliaup_default() -> Path | None:
    """juliaup's `julia` is a launcher that needs the home folder, so go straight to what it would launch."""
    depot = Path(os.environ.get("JULIAUP_DEPOT_PATH") or Path.home() / ".julia", "juliaup")
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = json.loads((depot / "juliaup.json").read_bytes())
        version = settings["InstalledChannels"][settings["Default"]]["Version"]
        return Path(depot, settings["InstalledVersions"][version]["Path"], "bin", "julia").resolve()
    return None


def _installation(program: Path) -> list[Path]:
    """Give the parts of a program's prefix that hold code. The rest of it may hold credentials."""
    if packages := [folder for folder in program.parents if folder.name == "node_modules"]:
        return packages[-1:]  # npm puts a package's dependencies beside it.
    prefix = program.parents[1] if program.parent.name == "bin" else None
    if prefix is None or prefix == Path.home() / ".local" or Path.home().is_relative_to(prefix):
        return []
    parts = (*_INSTALLED, "share", "etc/julia", "ssl/cacert.pem", "package.json", "node_modules")
    return [prefix / part for part in parts if (prefix / part).exists()]


def extra_folders() -> list[Path]:
    folders = [Path(name) for name in os.environ.get(EXTRA_FOLDERS_VARIABLE, "").split(os.pathsep) if name]
    for folder in folders:
        if not (folder.is_absolute() and folder.is_dir()):
            raise SetupFault(f"{EXTRA_FOLDERS_VARIABLE} names {str(folder)!r}. Give the full path of a folder.")
    return folders


def _outermost(folders: Iterable[Path]) -> list[Path]:
    distinct = set(folders)
    return sorted(folder for folder in distinct if distinct.isdisjoint(folder.parents))
