"""These are the keys of Harbor's task.toml that bear on a score."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from machine_core.records.base import Record
from machine_core.records.environment import HealthCheck, Phase

_SIZE = re.compile(r"\s*([\d.]+)\s*([KMG])i?B?\s*", re.IGNORECASE)
_MIB_IN = {"K": 1 / 1024, "M": 1, "G": 1024}


def _in_mib(size: object) -> object:
    found = _SIZE.fullmatch(str(size))
    return int(float(found[1]) * _MIB_IN[found[2].upper()]) if found else size


_Size = Annotated[int | None, BeforeValidator(_in_mib)]  # as in "2G", from before there was memory_mb
_NetworkMode = Literal["public", "no-network", "allowlist"] | None


class EnvironmentTable(Record):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    build_timeout_sec: float = 600
    network_mode: _NetworkMode = None
    allow_internet: bool = True
    healthcheck: HealthCheck | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int = 10240
    memory: _Size = None
    storage: _Size = None
    gpus: int = 0
    tpu: dict[str, Any] | None = None
    os: str = "linux"
    skills_dir: str | None = None
    mcp_servers: list[dict[str, Any]] = Field(default_factory=list)

    @property
    def has_network(self) -> bool:
        return self.network_mode == "public" if self.network_mode else self.allow_internet


class PhaseTable(Record):
    """This is [agent], [verifier] or [solution]."""

    timeout_sec: float | None = None
    user: str | int | None = None
    network_mode: _NetworkMode = None
    env: dict[str, str] = Field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: dict[str, Any] | None = None
    collect: list[dict[str, Any]] = Field(default_factory=list)

    def over(self, usual: "PhaseTable", container: EnvironmentTable) -> Phase:
        """A step's own section goes before the task's."""
        user = usual.user if self.user is None else self.user
        mode = self.network_mode or usual.network_mode
        return Phase(
            user=None if user is None else str(user), network=mode == "public" if mode else container.has_network
        )


class StepTable(Record):
    name: str = Field("", pattern=r"^(\w[\w. -]*)?$")
    min_reward: float | dict[str, float] = 0
    agent: PhaseTable = PhaseTable()
    verifier: PhaseTable = PhaseTable()
    healthcheck: HealthCheck | None = None


class TaskFile(Record):
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: PhaseTable = PhaseTable()
    verifier: PhaseTable = PhaseTable()
    solution: PhaseTable = PhaseTable()
    environment: EnvironmentTable = EnvironmentTable()
    steps: list[StepTable] = Field(default_factory=list)
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
