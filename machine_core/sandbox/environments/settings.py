"""A worker allows environments this much."""

from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from machine_core.records.environment import Environment
from machine_core.records.faults import SetupFault
from machine_core.records.limits import MIB
from machine_core.sandbox.backend import Limits


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MACHINE_ENV_", env_ignore_empty=True)

    cache: Path = Field(default_factory=lambda: Path.home() / ".cache/machine/environments")
    cache_gb: PositiveFloat = 30
    builder: Literal["podman", "buildah", "docker"] | None = None
    memory_mb: PositiveInt = 8192
    disk_mb: PositiveInt = 4096
    processes: PositiveInt = 2048
    files: PositiveInt = 500_000
    allow_network: bool = True
    reachable: Annotated[list[IPv4Network], NoDecode, BeforeValidator(lambda text: text and text.split(","))] = []

    @classmethod
    def read(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            raise SetupFault(f"MACHINE_ENV_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None

    def limits_for(self, environment: Environment, usual: Limits) -> Limits:
        return replace(
            usual,
            memory_bytes=min((environment.memory_mb or 0) * MIB or usual.memory_bytes, self.memory_mb * MIB),
            disk_bytes=min((environment.disk_mb or 0) * MIB or usual.disk_bytes, self.disk_mb * MIB),
            processes=min(environment.processes or usual.processes, self.processes),
            files=min(environment.files or usual.files, self.files),
            command_seconds=environment.longest_command,
        )
