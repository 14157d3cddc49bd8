"""The file system that a sandbox starts from, and the tasks of other formats that come with one."""

import re
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from machine_core.records.base import Record

ROOT_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz")
_FETCHES = r"apt(-get)? (update|install)|(pip3?|npm) install|uv (add|sync)|uvx|(curl|wget) .{0,200}https:"
DOWNLOADS = re.compile(rf"^[^#\n]{{0,200}}?\b({_FETCHES})", re.MULTILINE)  # in a task's script


class Environment(Record):
    """A base: `image`, `dockerfile`, or else the worker's programs. Over it, a project and a `setup` command."""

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


class SweBenchInstance(Record):
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: list[str] = Field(min_length=1)
    pass_to_pass: list[str] = Field(default_factory=list)
