"""This reads a machine as it was at a git revision, from git's object store: no checkout, filter or hook runs."""

import io
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.snapshot import CASE_FILES, MACHINE_FILE, capture, counterparts, lineage
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import DefinitionError, MachineError, NotFound
from machine_core.records.files import path_problem
from machine_core.records.text import excerpt


def git(folder: Path, *arguments: str, given: bytes | None = None) -> bytes:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "-C", folder, *arguments], input=given, capture_output=True
        )
    except FileNotFoundError:
        raise MachineError("git is not installed.") from None
    if done.returncode:
        raise MachineError(f"git says: {excerpt(done.stderr.decode(errors='replace'), 300)}")
    return done.stdout


def load_at(workspace: Workspace, name: str, revision: str) -> Loaded:
    folder, shown = workspace.machines, repr(excerpt(revision))
    try:
        commit = git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except MachineError as error:
        raise MachineError(f"Cannot find the revision {shown}. Commit to git first, or give another. {error}") from None
    paths = _paths(folder, commit, name)
    if f"{name}/{MACHINE_FILE}" not in paths:
        raise NotFound(f"There is no machine {name} at {shown}. Commit it to git, or give another --ref.")
    with tempfile.TemporaryDirectory() as scratch:
        machines = Path(scratch) / "machines"
        _extract(folder, commit, paths, machines)
        for counterpart in counterparts(machines, name):
            _extract(folder, commit, _paths(folder, commit, counterpart), machines)
        try:
            return load_snapshot(capture(machines, name))
        except DefinitionError as error:
            raise DefinitionError(f"At {shown}: {error}") from None


def head(workspace: Workspace) -> str | None:
    """Give the commit that is checked out, if the workspace is in a git repository."""
    with suppress(MachineError):
        return git(workspace.root, "rev-parse", "--verify", "HEAD").decode().strip()
    return None


def _extract(folder: Path, commit: str, paths: list[str], target: Path) -> None:
    wanted = "".join(f"{commit}:./{path}\n" for path in paths).encode()
    objects = io.BytesIO(git(folder, "cat-file", "--batch", "--follow-symlinks", given=wanted))
    for path in paths:
        header = objects.readline().split()
        if header[1:2] == [b"tree"]:  # a link to a folder, such as an agent's package
            objects.read(int(header[2]) + 1)
            inside = git(folder, "ls-tree", "-r", "-z", "--full-tree", header[0].decode()).decode(errors="replace")
            files = (entry.split("\t", 1) for entry in inside.split("\0") if entry.startswith("100"))
            _extract(folder, commit, [f"{path}/{name}" for _, name in files if not path_problem(name)], target)
            continue
        if header[1:2] != [b"blob"]:
            raise MachineError(f"At {commit[:12]}, machines/{path} is not a file that the repository holds.")
        if (content := objects.read(int(header[2]))).startswith(b"version https://git-lfs"):
            raise MachineError(
                f"At {commit[:12]}, machines/{path} is kept in Git LFS, so the repository holds only its pointer. "
                "Run a suite in a checkout of each revision, and compare them with `machine diff`."
            )
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_bytes(content)
        objects.readline()


def _paths(folder: Path, commit: str, name: str) -> list[str]:
    """Give the files of the machine and its ancestors, without their cases, which may be large."""
    owners = lineage(name)
    listed = git(folder, "ls-tree", "-r", "-z", "--name-only", commit, "--", f"{owners[0]}/")
    paths = [PurePosixPath(path) for path in listed.decode(errors="replace").split("\0") if not path_problem(path)]
    homes = {path.parent for path in paths if path.name == MACHINE_FILE}

    def belongs(path: PurePosixPath) -> bool:
        home = next((parent for parent in path.parents if parent in homes), None)
        return str(home) in owners and not (path.parent == home and path.name.lower() in CASE_FILES)

    return [str(path) for path in paths if belongs(path)]
