"""A snapshot holds a machine's files at one moment, and is known by their hash."""

import ast
import fnmatch
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from machine_core.cases.decoding import read_text
from machine_core.cases.reading import SUFFIXES
from machine_core.definition.machine import NAME_PATTERN, is_name
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.models.registry import known_keys
from machine_core.records.base import Record
from machine_core.records.errors import DefinitionError, TooLarge
from machine_core.records.files import path_problem, tree_problem
from machine_core.records.limits import MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILES, MIB

MachineName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]

MACHINE_FILE = "machine.py"
SHARED_FOLDER = "_shared"
HIDDEN_FILE = "hidden.json"
CASE_FILES = {HIDDEN_FILE, *(stem + suffix for stem in ("cases", "holdout") for suffix in SUFFIXES)}

_LITTER = ("__pycache__", "*.pyc", "*~", "node_modules", "venv", "thumbs.db", "*.eval")
_SECRETS = (
    *(".*", "*.env", "*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ecdsa*", "id_ed25519*"),
    *(f"{stem}.{end}" for stem in ("*secret", "*secrets", "*credentials") for end in ("json", "toml", "y*ml", "txt")),
    "credentials",
)
_LEFT_OUT = re.compile("|".join(map(fnmatch.translate, _LITTER + _SECRETS)), re.IGNORECASE)
_SECRET = re.compile("|".join(map(fnmatch.translate, _SECRETS)), re.IGNORECASE)

LOOP_FILE = "loop.py"
MAX_LOOP_BYTES = MIB // 4
MAX_LOOP_FILES = 20

_NAME = re.compile(r"loop(_[a-z0-9_]{1,40})?(?<!_test)\.py")  # pytest would collect, and so run, a loop_x_test.py


class Snapshot(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    machine: MachineName
    files: dict[str, bytes] = Field(description="By path below the machines folder. In JSON, URL-safe base64.")

    @field_validator("files")
    @classmethod
    def _can_be_unpacked(cls, files: dict[str, bytes]) -> dict[str, bytes]:
        if len(files) > MAX_SNAPSHOT_FILES or sum(map(len, files.values())) > MAX_SNAPSHOT_BYTES:
            raise ValueError(
                f"a snapshot holds at most {MAX_SNAPSHOT_FILES:,} files and {MAX_SNAPSHOT_BYTES // MIB} MiB"
            )
        if problem := tree_problem(files):
            raise ValueError(problem)
        return files

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256(self.machine.encode())
        for path, content in sorted(self.files.items()):
            digest.update(b"\0%b\0%d\0%b" % (path.encode(), len(content), content))
        return digest.hexdigest()

    def unpack(self, folder: Path) -> None:
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


def lineage(name: str) -> list[str]:
    """`a/b` gives `a` and `a/b`."""
    parts = name.split("/")
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def counterparts(machines: Path, name: str) -> list[str]:
    """List those that the machine and its ancestors name. Read from the source, since capturing must run none of it."""
    named = []
    for owner in lineage(name):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):  # loading will say what is wrong
            if b"counterpart" in (source := (machines / owner / MACHINE_FILE).read_bytes()):
                given = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.keyword))
                values = (keyword.value for keyword in given if keyword.arg == "counterpart")
                named += [value.value for value in values if isinstance(value, ast.Constant) and is_name(value.value)]
    return named


def capture(machines: Path, name: str) -> Snapshot:
    """Take the folders of the machine, its counterpart and their ancestors, and the shared one if they import it.

    No other machine, case file or secret.
    """
    files: dict[str, bytes] = {}
    size = 0
    owners = (machines / owner for named in (name, *counterparts(machines, name)) for owner in lineage(named))
    for owner in [*dict.fromkeys(owners), shared := machines / SHARED_FOLDER]:
        if not (shared.is_dir() and _import_shared(files) if owner == shared else (owner / MACHINE_FILE).is_file()):
            continue
        for path in _own_files(owner, machines.parent.resolve()):
            if path.parent == owner and path.name.lower() in CASE_FILES:
                continue
            size += path.stat().st_size
            if size > MAX_SNAPSHOT_BYTES or len(files) >= MAX_SNAPSHOT_FILES:
                raise TooLarge(
                    f"{name} holds more than {MAX_SNAPSHOT_BYTES // MIB} MiB or {MAX_SNAPSHOT_FILES:,} files "
                    f"(at {path}). Move large data out of the machine's folder."
                )
            relative = path.relative_to(machines).as_posix()
            if problem := path_problem(relative):
                raise DefinitionError(f"{name}: {problem}. Rename the file.")
            if path.parent == owner and path.name == INSTRUCTIONS_FILE:
                read_text(path)  # This refuses text that is not Unicode.
            files[relative] = path.read_bytes()
            require_no_key(files[relative], path)
    return Snapshot(machine=name, files=files)


def read_files(places: Iterable[Path], root: Path) -> dict[str, bytes]:
    """Read these files and folders as a snapshot would hold them, by their paths from `root`."""
    found = (file for place in places for file in (_own_files(place, root) if place.is_dir() else [place]))
    files = [*islice(found, MAX_SNAPSHOT_FILES)]
    if len(files) == MAX_SNAPSHOT_FILES or sum(file.stat().st_size for file in files) > MAX_SNAPSHOT_BYTES:
        raise TooLarge(
            f"{files[0].parent} holds more than {MAX_SNAPSHOT_BYTES // MIB} MiB or {MAX_SNAPSHOT_FILES:,} files, "
            "which is too much to send to a worker. Move large data out of it."
        )
    read = {file: file.read_bytes() for file in files}
    for file, content in read.items():
        require_no_key(content, file)
    return {file.relative_to(root).as_posix(): content for file, content in read.items()}


def is_secret(name: str) -> bool:
    return _SECRET.match(name) is not None


def size_in_snapshot(place: Path, workspace: Path) -> tuple[int, int] | None:
    """Give the files and the bytes that this would add to a snapshot, or None if no snapshot could take it."""
    try:
        files = [*islice(_own_files(place, workspace), MAX_SNAPSHOT_FILES + 1)] if place.is_dir() else [place]
    except (DefinitionError, OSError):
        return None
    is_harmless = _is_harmless_link(place.resolve(), workspace, ())
    return (len(files), sum(file.stat().st_size for file in files)) if is_harmless else None


def _import_shared(files: dict[str, bytes]) -> bool:
    """This is asked so that a change to shared code makes no new version of a machine that does not use it."""
    name = re.compile(rb"\b%b\b" % SHARED_FOLDER.encode())
    return any(path.endswith(".py") and name.search(source) for path, source in files.items())


def _own_files(folder: Path, workspace: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if _LEFT_OUT.match(path.name) or not path.exists():
            continue
        if path.is_symlink() and not _is_harmless_link(path.resolve(), workspace, above):
            raise DefinitionError(
                f"{path} links to a secret, to itself or out of the workspace. Copy the file instead."
            )
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / MACHINE_FILE).is_file():
            yield from _own_files(path, workspace, above)


def _is_harmless_link(target: Path, workspace: Path, above: tuple[Path, ...]) -> bool:
    if not target.is_relative_to(workspace) or any(folder.is_relative_to(target) for folder in above):
        return False
    return not any(_LEFT_OUT.match(part) for part in target.relative_to(workspace).parts)


def require_no_key(content: bytes, source: Path | str) -> None:
    for variable, key in known_keys():
        # Placeholders such as "not-needed" are ordinary words; real keys hold a digit.
        if re.search(r"\d", key) and key.encode() in content:
            raise DefinitionError(f"{source} holds your {variable}, and would be stored and shared. Take the key out.")


def is_loop_file(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def loop_of(snapshot: Snapshot, machine: str) -> dict[str, str]:
    """Give its own loop's files, else its nearest ancestor's. The built-in loop has none.

    A model may have written them, so they are held as text, where the machine's other code cannot import them.
    """
    owner = next((one for one in reversed(lineage(machine)) if f"{one}/{LOOP_FILE}" in snapshot.files), None)
    if owner is None:
        return {}
    named = {path.removeprefix(f"{owner}/"): data for path, data in snapshot.files.items()}
    own = {name: data for name, data in named.items() if is_loop_file(name)}
    if len(own) > MAX_LOOP_FILES or sum(map(len, own.values())) > MAX_LOOP_BYTES:
        raise DefinitionError(f"A loop holds at most {MAX_LOOP_FILES} files and {MAX_LOOP_BYTES // 1024} KiB.")
    try:
        return {name: data.decode() for name, data in own.items()}
    except UnicodeDecodeError:
        raise DefinitionError(f"The loop of {owner} is not UTF-8 text. Save it as that.") from None


def without_loops(snapshot: Snapshot) -> Snapshot:
    def is_of_a_loop(path: PurePosixPath) -> bool:
        return is_loop_file(path.name) and str(path.with_name(MACHINE_FILE)) in snapshot.files

    kept = {path: data for path, data in snapshot.files.items() if not is_of_a_loop(PurePosixPath(path))}
    return Snapshot(machine=snapshot.machine, files=kept)


def revised(base: Snapshot, files: Mapping[str, str | None]) -> Snapshot:
    changes = {f"{base.machine}/{path}": None if text is None else text.encode() for path, text in files.items()}
    merged = {**base.files, **changes}
    return Snapshot(machine=base.machine, files={path: data for path, data in merged.items() if data is not None})


def differing_paths(one: Snapshot, other: Snapshot) -> list[str]:
    return sorted(path for path in {*one.files, *other.files} if one.files.get(path) != other.files.get(path))
