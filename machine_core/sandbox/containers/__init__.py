"""This is the default back end. A benchmark's task gets a container, and all else runs under bubblewrap."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from machine_core.records.environment import Environment
from machine_core.sandbox.backend import CommandSlot, Progress
from machine_core.sandbox.bubblewrap import Bubblewrap
from machine_core.sandbox.protocol import EnvironmentSandbox


class Containers(Bubblewrap):
    def engine_for(self, environment: Environment) -> str | None:
        from machine_core.sandbox.containers.engine import find_engine

        return find_engine() if environment.needs_container else None

    def open_environment(
        self,
        environment: Environment,
        files: Mapping[str, str],
        command_slot: CommandSlot,
        progress: Progress,
        agent: Sequence[str] = (),
    ) -> AbstractContextManager[EnvironmentSandbox]:
        from machine_core.sandbox.containers.sandbox import open_container

        if engine := self.engine_for(environment):
            return open_container(engine, environment, files, command_slot, progress, agent)
        return super().open_environment(environment, files, command_slot, progress)
