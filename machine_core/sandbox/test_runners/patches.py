"""A case's patch becomes the files that it leaves. The worker's git applies it, so an image needs none."""

import os
import posixpath
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from machine_core.records.errors import MachineError
from machine_core.records.faults import GraderFault
from machine_core.records.files import folders_above, path_problem
from machine_core.records.packing import pack
from machine_core.records.text import excerpt, well_formed
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.protocol import Changes, EnvironmentSandbox, FileEntry


class File(NamedTuple):
    content: bytes  # or a link's target
    is_link: bool = False
    is_executable: bool = False

    @property
    def text(self) -> str:
        """It is empty for anything but a text file."""
        try:
            return "" if self.is_link else self.content.decode()
        except UnicodeDecodeError:
            return ""


Files = Mapping[str, File | None]  # None is for a file that is removed.


def from_texts(texts: Mapping[str, str]) -> dict[str, File | None]:
    return {path: File(well_formed(text).encode()) for path, text in texts.items()}


def original(changes: Changes, path: str) -> File | None:
    """Give a file of the working folder as the environment has it, whatever has been done to it since."""
    whole = posixpath.join(changes.workdir, path).lstrip("/")
    entry = next(changes.replaced_by(FileEntry(whole, "folder", 0)), None)
    if entry and entry.kind == "file":
        with changes.open_original(whole) as file:
            return _file(entry, file.read())
    return _file(entry, b"") if entry else None


def applied(patch: str, name: str, changes: Changes) -> dict[str, File | None]:
    """Give each file that the patch changes, as it would be. `name` says which patch it is."""
    if not patch.strip():
        return {}
    with tempfile.TemporaryDirectory() as scratch, closing(Folder(scratch)) as folder:
        listed = _git_apply(patch, name, scratch, "--numstat", "-z").split("\0")
        paths = [line.split("\t", 2)[2] for line in listed if line]
        for path in paths:
            if problem := path_problem(path):
                raise GraderFault(f"The case's {name} does not apply: {problem}.")
            if file := original(changes, path):
                _write(file, Path(scratch, path))
        _git_apply(patch, name, scratch, "--whitespace=nowarn")
        left = (entry for entry in folder.entries() if entry.kind != "folder")
        contents = ((entry, Path(scratch, entry.path).read_bytes() if entry.kind == "file" else b"") for entry in left)
        return dict.fromkeys(paths) | {entry.path: _file(entry, content) for entry, content in contents}


def place(files: Files, sandbox: EnvironmentSandbox) -> None:
    """Commands remove files and make links, since a link that the work left cannot lead them out of the sandbox."""

    def run(*commands: list[str]) -> None:
        if commands and (result := sandbox.exec("sh", ["-ec", "\n".join(map(shlex.join, commands))])).exit_code:
            raise MachineError(excerpt(result.stderr, 200))

    with sandbox.changes() as changes:
        in_the_way = {path for path in files if (old := original(changes, path)) and old.is_link}
    in_the_way.update(*map(folders_above, files))  # A file may take the place of a folder.
    run(*(["rm", "-rf", "--", path] for path, file in files.items() if not file or path in in_the_way))
    kept = {path: file for path, file in files.items() if file}
    with tempfile.TemporaryDirectory() as scratch:
        for path, file in kept.items():
            if file.is_link or (file.text.encode() == file.content and not file.is_executable):
                sandbox.write(path, file.text)
            else:
                _write(file, Path(scratch, path))
        if any(Path(scratch).iterdir()):
            sandbox.unpack(pack(Path(scratch), exactly=True), sandbox.workdir)
    run(*(["ln", "-sf", "--", os.fsdecode(file.content), path] for path, file in kept.items() if file.is_link))


def _write(file: File, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if file.is_link:
        target.symlink_to(os.fsdecode(file.content))
    else:
        target.write_bytes(file.content)
        target.chmod(0o755 if file.is_executable else 0o644)


def _file(entry: FileEntry, content: bytes) -> File:
    if entry.kind == "link":
        return File(os.fsencode(entry.target), is_link=True)
    return File(content, is_executable=bool(entry.mode & stat.S_IXUSR))


def _git_apply(patch: str, name: str, folder: str, *options: str) -> str:
    # The folder is no repository, and neither the settings of the worker's user nor a repository above it may count.
    own = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    given = well_formed(patch).encode()
    try:
        done = subprocess.run(["git", "apply", *options], input=given, cwd=folder, env=own, capture_output=True)
    except FileNotFoundError:
        raise SandboxFault("A case's patches are applied with git. Install it.") from None
    if done.returncode:
        cause = excerpt(done.stderr.decode(errors="replace"), 200)
        raise GraderFault(f"The case's {name} does not apply: {cause}. Check that `setup` leaves those files alone.")
    return os.fsdecode(done.stdout)
