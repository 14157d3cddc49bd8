"""An environment is the file system that a sandbox starts from."""

import re
from operator import not_
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from machine_core.records.base import Record
from machine_core.records.limits import LONGEST_TIMEOUT

ROOT_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz")


class Access(Record):
    """The user has granted this by options. A file of cases cannot grant it to itself."""

    network: bool | None = Field(None, description="True by --allow-network, and false by --no-network.")
    variables: list[str] = Field(default_factory=list, description="The names given to --pass-env.")


class Phase(Record):
    """A task's agent and its tests may each have a user and a network of their own."""

    user: str | None = Field(None, description="By default, the image's.")
    network: bool = Field(False, description="It asks for the network.")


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

    # These are for a benchmark's task. A record that leaves them out keeps the hash that it had without them.
    container: bool = Field(False, exclude_if=not_, description="It is meant for a live container.")
    network: bool = Field(False, exclude_if=not_, description="It asks for the network from its start.")
    task_variables: dict[str, str] = Field({}, exclude_if=not_, description="Taken literally, but for the host's.")
    access: Access = Field(Access(), exclude_if=lambda access: access == Access())
    cpus: PositiveFloat | None = Field(None, exclude_if=not_)
    command_seconds: PositiveFloat | None = Field(
        None, exclude_if=not_, description="The longest command of its agent."
    )

    memory_mb: PositiveInt | None = None
    disk_mb: PositiveInt | None = None
    processes: PositiveInt | None = None
    files: PositiveInt | None = None
    test_seconds: PositiveFloat = 600
    build_seconds: PositiveFloat = 3600

    @property
    def is_on_host(self) -> bool:
        return not (self.image or self.dockerfile)

    @property
    def needs_container(self) -> bool:
        return self.container and not self.is_on_host

    @property
    def longest_command(self) -> float:
        return max(LONGEST_TIMEOUT, self.test_seconds, self.command_seconds or 0)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError('give "image" or "dockerfile", not both')
        if self.commit and not (self.repo or self.image or self.dockerfile):
            raise ValueError('"commit" needs a "repo", or an image that holds one')
        variables = self.variables | self.task_variables
        if not all(re.fullmatch(r"[^=\0]+", name) and "\0" not in text for name, text in variables.items()):
            raise ValueError("a variable has no name, or holds a NUL character")
        if self.repo and (self.source or not self.commit):
            raise ValueError('"repo" needs a "commit", and no "folder"')
        if (self.repo or self.source) and self.workdir and not self.workdir.strip("/."):
            raise ValueError('a project needs a "workdir" other than /')
        return self


class HealthCheck(Record):
    command: str
    interval_sec: float = Field(5, ge=0)
    timeout_sec: PositiveFloat = 30
    start_period_sec: float = Field(0, ge=0)
    start_interval_sec: float = Field(5, ge=0)
    retries: int = 3


class HarborTask(Record):
    tests: str = Field(repr=False, description="Its tests/ folder, packed.")
    solution: str | None = Field(None, repr=False)
    files: str | None = Field(
        None, repr=False, description="Added to the working folder of an image that is not built."
    )
    start_check: HealthCheck | None = None
    agent: Phase = Phase()
    verifier: Phase = Phase()
    test_variables: dict[str, str] = Field(default_factory=dict)
    solution_variables: dict[str, str] = Field(default_factory=dict)
    agent_seconds: PositiveFloat | None = None
    test_seconds: PositiveFloat | None = Field(None, description="By default, the environment's.")

    # A task of several steps is its first step, and the case's `follow_ups` ask for the others.
    shared_tests: str | None = Field(None, repr=False)
    workdir: str | None = Field(None, repr=False, description="Added to the working folder when the step begins.")
    step_check: HealthCheck | None = None
    min_reward: float = Field(0, description="Below it, no later step counts.")
    later_steps: list["HarborTask"] = Field(default_factory=list)
    is_scored_by_last: bool = False

    @property
    def steps(self) -> list["HarborTask"]:
        return [self, *self.later_steps]

    @property
    def phases(self) -> list[Phase]:
        return [phase for step in self.steps for phase in (step.agent, step.verifier)]


class Reward(Record):
    """A task's tests gave this in the run's own sandbox, as soon as the agent had ended."""

    task: str = Field(description="The hash of the task, by which a change to its tests shows.")
    score: float
    summary: str
    output: str = ""
