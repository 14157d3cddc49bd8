"""These say what an environment is made from, whether it becomes layers under bubblewrap or an engine's image."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from string import Template

from machine_core.records.environment import ROOT_ARCHIVES, Environment
from machine_core.records.packing import tar_of
from machine_core.sandbox.backend import BuildFailed
from machine_core.sandbox.environments.cache import BuildLog

SETUP = "The set-up command"

_OF_THE_PROJECT = {"source", "commit", "setup", "variables"}
_FORGET_LATER_HISTORY = """
cd "$0"; git reset -q --hard "$1"; git branch -qf machine-base "$1"
git clone -q --bare --depth 1 --no-tags --branch machine-base "file://$PWD" /tmp/machine.git
rm -rf .git; mv /tmp/machine.git .git; git config core.bare false; git remote remove origin; git reset -q
"""


def base_recipe(environment: Environment) -> object:
    if environment.is_on_host:
        return [sys.prefix, sys.version]  # which what is set up over it will depend on
    if archive := root_archive(environment):
        try:
            return _digest(archive, archive.stat().st_mtime_ns)
        except OSError as error:
            raise BuildFailed(f"Cannot read the image {archive}: {error.strerror}. Put it on every worker.") from None
    return [environment.image, environment.dockerfile, environment.context]


def project_recipe(environment: Environment, base: str, workdir: str) -> object | None:
    if not (environment.source or environment.commit or environment.setup):
        return None
    return [base, workdir, bool(environment.repo), environment.model_dump(include=_OF_THE_PROJECT)]


def project_steps(environment: Environment, source: str) -> Iterator[tuple[str, str]]:
    """Give each step's name and script, whose arguments are the working folder and the commit."""
    if environment.source or environment.repo:  # What the image has there could be a later state of the project.
        yield "Placing the project", f'rm -rf "$0"; mkdir -p "$0"; cp -a {source}/. "$0"'
    elif environment.commit:
        yield "Checking out the commit", _FORGET_LATER_HISTORY
    if environment.setup:
        yield SETUP, f'mkdir -p "$0"; cd "$0"\n{environment.setup}'


def with_own_variables(environment: Environment, base: Mapping[str, str]) -> dict[str, str]:
    return {**base, **{name: Template(text).safe_substitute(base) for name, text in environment.variables.items()}}


def root_archive(environment: Environment) -> Path | None:
    image = environment.image or ""
    return Path(image) if image.startswith("/") and image.endswith(ROOT_ARCHIVES) else None


@lru_cache(maxsize=64)
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dockerfile_of(environment: Environment, folder: Path, log: BuildLog) -> Path:
    context = folder / "context"
    if environment.context and environment.dockerfile:
        _unpack_text(environment.context, context, log)
        return context / Path(environment.dockerfile).name
    context.mkdir()
    (context / "Dockerfile").write_text(f"FROM {environment.image}\n")
    return context / "Dockerfile"


def fetch_source(environment: Environment, folder: Path, log: BuildLog) -> bool:
    """Put the project in the folder, and return whether there is one."""
    if environment.source:
        _unpack_text(environment.source, folder, log)
    elif environment.repo and environment.commit:
        git: list[str | Path] = ["git", "-C", folder, "-c", "core.autocrlf=false"]
        fetch = ["fetch", "-q", "--depth=1", "--no-tags", "--no-write-fetch-head", environment.repo, environment.commit]
        log.run("git init", ["git", "init", "-q", "--template=", "--initial-branch=main", folder])
        log.run(f"Fetching commit {environment.commit[:12]}", [*git, *fetch])
        log.run("git checkout", [*git, "checkout", "-q", "-B", "main", environment.commit])
    return folder.exists()


def unpack(archive: Path, into: Path, log: BuildLog, *options: str) -> None:
    into.mkdir(exist_ok=True)
    log.run("Unpacking", ["tar", "-xpf", archive, "-C", into, "--no-same-owner", *options])


def _unpack_text(packed: str, into: Path, log: BuildLog) -> None:
    (archive := into.with_suffix(".tgz")).write_bytes(tar_of(packed))
    unpack(archive, into, log)
