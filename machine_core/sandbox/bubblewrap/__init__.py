"""On this computer, each sandbox has a folder, and bubblewrap isolates every command."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from machine_core.records.environment import Environment
from machine_core.sandbox.backend import CommandSlot, Progress, SandboxBackend
from machine_core.sandbox.bubblewrap.command_line import isolation_problem
from machine_core.sandbox.bubblewrap.dialogue import open_dialogue
from machine_core.sandbox.bubblewrap.existing_folder import open_folder
from machine_core.sandbox.bubblewrap.own_folder import open_sandbox
from machine_core.sandbox.protocol import EnvironmentSandbox

__all__ = ["Bubblewrap", "isolation_problem", "open_folder", "open_sandbox"]


class Bubblewrap(SandboxBackend):
    open = staticmethod(open_sandbox)
    open_folder = staticmethod(open_folder)
    open_dialogue = staticmethod(open_dialogue)
    problem = staticmethod(isolation_problem)

    def open_environment(
        self,
        environment: Environment,
        files: Mapping[str, str],
        command_slot: CommandSlot,
        progress: Progress,
        agent: Sequence[str] = (),
    ) -> AbstractContextManager[EnvironmentSandbox]:
        from machine_core.sandbox.environments.sandbox import open_environment

        return open_environment(environment, files, command_slot, progress)
