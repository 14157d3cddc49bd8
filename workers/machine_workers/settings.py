"""The environment gives these settings for the store, the broker and the workers' patience."""

import os
from typing import Literal, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from machine_core.agents.context import RUN_SECONDS
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PROCESSES


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MACHINE_", env_ignore_empty=True)

    url: str | None = None
    token: str | None = Field(None, repr=False)
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    flower_password: str | None = Field(None, repr=False)
    harness: str | None = None
    judge_model: str | None = None
    override_role: Literal["member", "admin"] = "member"  # who may force a commit, or revert

    lease_seconds: float = Field(30, ge=1)
    task_timeout: float = Field(900, gt=0)
    grader_timeout: float = Field(60, gt=0)
    call_timeout: float = Field(600, gt=0)
    run_timeout: float = Field(RUN_SECONDS, gt=0)
    outage_timeout: float = Field(1800, ge=0)
    first_backoff: float = Field(1, ge=0)
    command_slots: int = Field(default_factory=lambda: os.cpu_count() or 1, ge=1)
    processes: int | None = Field(None, ge=0, le=MAX_PROCESSES)

    @property
    def renewal_seconds(self) -> float:
        return min(self.lease_seconds / 5, 2)

    def shared_by(self, processes: int) -> Self:
        """Give the settings of one of so many processes on this computer."""
        return self.model_copy(update={"command_slots": max(1, self.command_slots // processes)})

    @classmethod
    def read(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            raise MachineError(f"MACHINE_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None
