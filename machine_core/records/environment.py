"""An environment is the file system that a sandbox starts from. Tasks of other formats come with one."""

import base64
import gzip
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from machine_core.records.base import Record
from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MIB

_LEFT_OUT = frozenset({".git", ".env", ".machine", ".venv", "node_modules", "__pycache__", ".DS_Store"})
_MOST_PACKED = MAX_CASE_BYTES * 5 // 8  # base64 adds a third

ROOT_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz")
_FETCHES = r"apt(-get)? (update|install)|(pip3?|npm) install|uv (add|sync)|uvx|(curl|wget) .{0,200}https:"
DOWNLOADS = re.compile(rf"^[^#\n]{{0,200}}?\b({_FETCHES})", re.MULTILINE)  # in a task's script


def pack(folder: Path, only: Iterable[Path] | None = None) -> str:
    """Pack a folder as text that can travel in a case. The same files always give the same text."""
    packed = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
            for path in only or _contents(folder):
                tar.add(path, str(path.relative_to(folder)), recursive=False, filter=_anonymous)
                if packed.tell() > _MOST_PACKED:
                    remedy = 'Put large files in an image, or name a git "repo".'
                    raise TooLarge(f"{folder} packs to more than {_MOST_PACKED // MIB} MiB. {remedy}")
    except OSError as error:
        raise MachineError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return base64.b64encode(packed.getvalue()).decode()


def tar_of(packed: str) -> bytes:
    """The archive is compressed."""
    return base64.b64decode(packed)


def files_in(packed: str) -> Iterator[tuple[str, bytes, bool]]:
    """Give each file's path, its content, and whether it is executable."""
    with tarfile.open(fileobj=io.BytesIO(tar_of(packed))) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, file.read(), bool(member.mode & 0o100)


def _contents(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name not in _LEFT_OUT and not (path.name.startswith(".env.") and not path.name.endswith("example")):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _contents(path)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = 1_000_000_000  # zip, and so a wheel, refuses a date before 1980
    member.mode = 0o755 if member.mode & os.X_OK << 6 else 0o644
    return member


class Environment(Record):
    """Its base is `image`, `dockerfile`, or else the worker's programs. Over it, a project and a `setup` command."""

    image: str | None = Field(None, pattern=r"^[\w/][^\n\x00]*$", description="A name, or the path of a root's tar.")
    dockerfile: str | None = Field(None, description="Its name in `context`.")
    context: str | None = Field(None, repr=False, description="The Dockerfile's folder, packed.")
    source: str | None = Field(None, repr=False, description="The project's folder, packed.")
    repo: str | None = Field(None, pattern=r"^[^-\x00][^\x00]*$", description="A URL or a path that workers reach.")
    commit: str | None = Field(None, pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")
    setup: str | None = Field(None, pattern=r"^[^\x00]*$")
    workdir: str | None = Field(None, pattern=r"^/[^\x00]*$")
    variables: dict[str, str] = Field(default_factory=dict)
    entrypoint: bool = Field(False, description="Start every command through the image's ENTRYPOINT.")

    memory_mb: PositiveInt | None = None
    disk_mb: PositiveInt | None = None
    processes: PositiveInt | None = None
    files: PositiveInt | None = None
    test_seconds: PositiveFloat = 600
    build_seconds: PositiveFloat = 3600

    @property
    def is_on_host(self) -> bool:
        return not (self.image or self.dockerfile)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError('give "image" or "dockerfile", not both')
        if self.commit and not (self.repo or self.image or self.dockerfile):
            raise ValueError('"commit" needs a "repo", or an image that holds one')
        if not all(re.fullmatch(r"[^=\0]+", name) and "\0" not in text for name, text in self.variables.items()):
            raise ValueError("a variable has no name, or holds a NUL character")
        if self.repo and (self.source or not self.commit):
            raise ValueError('"repo" needs a "commit", and no "folder"')
        if (self.repo or self.source) and self.workdir and not self.workdir.strip("/."):
            raise ValueError('a project needs a "workdir" other than /')
        return self


class HarborTask(Record):
    tests: str = Field(repr=False, description="Its tests/ folder, packed.")
    solution: str | None = Field(None, repr=False)
    test_variables: dict[str, str] = Field(default_factory=dict)
    agent_seconds: PositiveFloat | None = None

    # A task of several steps is its first step, and the case's `follow_ups` ask for the others.
    shared_tests: str | None = Field(None, repr=False)
    workdir: str | None = Field(None, repr=False, description="Added to the working folder when the step begins.")
    min_reward: float = Field(0, description="Below it, no later step counts.")
    later_steps: list["HarborTask"] = Field(default_factory=list)
    is_scored_by_last: bool = False

    @property
    def steps(self) -> list["HarborTask"]:
        return [self, *self.later_steps]
