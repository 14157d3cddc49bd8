"""Tools may not touch these parts of a person's folder, because git or machine acts on them outside the sandbox."""

# ruff: noqa: PTH112, PTH114 (os.path does not raise for a path that is closed to us)

import os
import site
import stat
import sys
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, TypeAlias

from machine_core.records.text import printable
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.git_trust import trusted_by_git
from machine_core.sandbox.scratch import scratch_folder

Mount: TypeAlias = Literal["pinned", "read-only", "hidden"]

REASON = "git or machine would later act on it outside the sandbox"

_MOST_LINKS = 40
_OUR_PACKAGES = ("machine_core", "machine_workers", "machine_api")
_OUR_PROGRAMS = ("git", "bwrap")


def is_private(name: str) -> bool:
    """Names are compared in lower case, since some file systems ignore the case."""
    name = name.lower()
    is_example = name.endswith((".example", ".sample", ".template"))
    return name in (".env", ".machine") or (name.startswith(".env.") and not is_example)


class Protection:
    """This is a survey of a folder, made before a tool works in it.

    Mounts keep what exists as it is. No mount can hold a link or keep a name free, so `repair` sees to those.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._hidden: set[Path] = set()
        self._read_only: set[Path] = set()
        self._on_the_way: set[Path] = set()
        self._links: dict[Path, Path] = {}
        self._absent: set[Path] = set()
        self._markers = set(_markers_in(root))
        for marker in [*self._markers, *_markers_above(root)]:
            self._protect_what_is_marked_by(marker)
        for path in [*_installation(root), *trusted_by_git(root, root / ".git")]:
            self._protect(path, self._read_only)
        for paths in (self._read_only, self._hidden):
            paths |= _other_names(root, paths)

    def hides(self, path: Path) -> bool:
        return _is_within_in_any_case(path, self._hidden)

    def forbids_writing(self, path: Path) -> bool:
        has_the_name = any(map(_is_marker, path.relative_to(self._root).parts))
        return has_the_name or _is_within_in_any_case(path, self._hidden | self._read_only | self._absent)

    def mounts(self) -> dict[str, Mount]:
        """Say how to mount each path, parents first. The folders above one are pinned, so that they cannot move."""
        kinds: dict[Path, Mount] = dict.fromkeys(self._on_the_way, "pinned")
        kinds.update(dict.fromkeys(self._read_only, "read-only"))
        kinds.update(dict.fromkeys(self._hidden, "hidden"))
        if _is_within(self._root, self._read_only):
            kinds[self._root] = "read-only"

        def is_needed(path: Path) -> bool:
            above = {kinds.get(parent) for parent in path.parents if parent.is_relative_to(self._root)}
            return "hidden" not in above and ("read-only" not in above or kinds[path] == "hidden")

        inside = sorted(path for path in kinds if path.is_relative_to(self._root))
        return {str(path.relative_to(self._root)): kinds[path] for path in inside if is_needed(path)}

    def breaches(self) -> set[Path]:
        """Find the protected names that have appeared since the survey, and the links that have changed."""
        found = {*_markers_in(self._root), *filter(os.path.lexists, self._absent)} - self._markers
        found |= {link for link, target in self._links.items() if _target_of(link) != target}
        return {path for path in found if not _is_within(path, self._read_only | self._hidden)}

    def repair(self) -> list[str]:
        """Make each breach harmless, and list them. Nothing is deleted, since the person may have made it meanwhile."""
        opened: set[Path] = set()
        refused: set[Path] = set()
        failures = []
        while found := self.breaches() - refused:  # a renamed .git is still a repository, until its HEAD is renamed
            if closed := set(filter(_is_closed, found)) - opened:  # these could hide anything
                opened |= closed
                for folder in closed:
                    _open_up(folder)
            elif found := {path for path in found if not _is_closed(path)}:
                refused |= found
                for path in sorted(found, reverse=True):
                    try:
                        self._set_aside(path)
                    except OSError as error:
                        failures.append(f"{path} ({error.strerror})")
            else:
                break  # what is still closed belongs to another user
        if failures:
            raise SandboxFault(f"A tool made {printable(failures[0])}. Remove it, since {REASON}.")
        return sorted(str(path.relative_to(self._root)) for path in refused)

    def _set_aside(self, path: Path) -> None:
        if not os.access(path.parent, os.W_OK):
            _open_up(path.parent)
        names = (path.with_name(f"refused{number or ''}-{path.name[:40]}") for number in count())
        with suppress(FileNotFoundError):
            path.rename(next(name for name in names if not os.path.lexists(name)))
        if path in self._links:
            path.symlink_to(self._links[path])

    def _protect_what_is_marked_by(self, marker: Path) -> None:
        name, folder = marker.name.lower(), marker.parent
        if is_private(name) or (_is_closed(marker) and marker != self._root):
            self._protect(marker, self._hidden)
        elif name in (".git", "head"):
            for path in trusted_by_git(folder, marker if name == ".git" else folder):
                self._protect(path, self._read_only)
        elif name == "machine.py":
            self._protect_machines(next(above for above in folder.parents if above.name.lower() == "machines"))
        elif name == "machines":
            self._protect_machines(marker)
        elif name == "machine.toml":
            self._protect(marker, self._read_only)

    def _protect_machines(self, folder: Path) -> None:
        """A machine's files include whatever its links lead to."""
        if Path(os.path.realpath(folder)) in self._read_only and not folder.is_symlink():
            return
        self._protect(folder, self._read_only)
        for parent, subfolders, files in os.walk(folder):
            for link in filter(os.path.islink, (Path(parent, name) for name in subfolders + files)):
                if (target := Path(os.path.realpath(link))).is_relative_to(self._root):
                    self._protect_machines(target)
                self._protect(link, self._read_only)

    def _protect(self, path: Path, among: set[Path]) -> None:
        """Follow the path as the kernel would, and keep each step of it leading where it does now."""
        here, pending, links = Path("/"), list(reversed(path.absolute().parts)), 0
        while pending and links < _MOST_LINKS:
            step = here.parent if (name := pending.pop()) == ".." else here / name
            is_inside = self._root in step.parents
            if target := _target_of(step):
                if is_inside:
                    self._links[step] = target
                pending += reversed(target.parts)
                links += 1
            elif not os.path.lexists(step):
                if is_inside:
                    self._absent.add(step)
                return
            else:
                here = step
                if not os.path.isdir(step):
                    break
                if is_inside:
                    self._on_the_way.add(step)
        if links < _MOST_LINKS:
            among.add(here)


def _is_marker(name: str) -> bool:
    return name.lower() in (".git", "machine.toml") or is_private(name)


def _is_repository(names: Set[str]) -> bool:
    """Git takes any folder of this shape for a repository, and obeys the config in it."""
    return "head" in names and ("commondir" in names or {"objects", "refs"} <= names)


def _markers_in(root: Path) -> Iterator[Path]:
    """Find each entry that makes git or machine act on its folder, and each folder that cannot be searched."""
    pending = [(str(root), 0)]  # each with its depth below a folder named machines
    while pending:
        folder, depth = pending.pop()
        try:
            entries = list(os.scandir(f"{folder}/."))
        except PermissionError:
            yield Path(folder)
            continue
        except OSError:  # it has just gone
            continue
        is_repository = _is_repository({entry.name.lower() for entry in entries})
        for entry in entries:
            name = entry.name.lower()
            is_machine = (name == "machine.py" and depth > 1) or (name == "machines" and entry.is_symlink())
            if is_machine or _is_marker(name) or (is_repository and name == "head"):
                yield Path(folder, entry.name)
            elif entry.is_dir(follow_symlinks=False):
                pending.append((f"{folder}/{entry.name}", depth + 1 if depth else int(name == "machines")))


def _markers_above(root: Path) -> Iterator[Path]:
    """The folder may be part of a repository or a workspace."""
    for folder in root.parents:
        yield from filter(os.path.lexists, (folder / name for name in (".git", ".env", "machine.toml")))
        if _is_repository({name.lower() for name in ("HEAD", "objects", "refs") if os.path.lexists(folder / name)}):
            yield folder / "HEAD"
        with suppress(OSError):
            if (folder / "machine.toml").exists() or any(folder.glob("machines/*/machine.py")):
                yield folder / "machines"


def _installation(root: Path) -> Iterator[Path]:
    """List the places that this program's own code, and the programs that it starts, come from."""
    packages = (path for name in _OUR_PACKAGES for path in getattr(sys.modules.get(name), "__path__", ()))
    for place in map(Path, (sys.prefix, sys.base_prefix, site.getusersitepackages(), str(scratch_folder()), *packages)):
        if place.resolve() not in root.parents:  # a project in /usr/src is no part of a Python in /usr
            yield place
    for place in map(Path, os.get_exec_path()):
        yield from (place / name for name in _OUR_PROGRAMS) if root.is_relative_to(place.resolve()) else [place]


def _other_names(root: Path, paths: Set[Path]) -> set[Path]:
    """Find the hard links in the folder to any of these files."""

    def identity(path: Path) -> tuple[int, int] | None:
        with suppress(OSError):
            if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_nlink > 1:
                return status.st_dev, status.st_ino
        return None

    if not (shared := set(filter(None, map(identity, paths)))):
        return set()
    files = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {file for file in files if identity(file) in shared}


def _is_within(path: Path, places: Set[Path]) -> bool:
    return not places.isdisjoint((path, *path.parents))


def _is_within_in_any_case(path: Path, places: Set[Path]) -> bool:
    lowered = {str(place).lower() for place in places}
    return any(str(one).lower() in lowered for one in (path, *path.parents))


def _is_closed(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and not os.access(path, os.R_OK | os.X_OK)


def _open_up(folder: Path) -> None:
    with suppress(OSError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def _target_of(path: Path) -> Path | None:
    with suppress(OSError):
        return path.readlink()
    return None
