"""These operations make a machine, and move its live version."""

from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.inspect_choice import InspectChoice
from machine_api.options import Flag, MachineName, Options
from machine_api.workspace.scaffold import new_agent_machine, new_machine
from machine_api.workspace.versions import Moved, Versioning
from machine_core.records.errors import Caution, MachineError

AllowUndo = Annotated[
    bool,
    Field(
        description="Allow the change to remove a criterion of the live version, or to restore a file of an older "
        "version."
    ),
]


class NewMachine(InspectChoice):
    name: str = Field(description="Name the new machine. PARENT/NAME creates a child of PARENT.")
    agent: Annotated[str | None, Flag(metavar="MODULE:FUNCTION")] = Field(
        None, description="Measure this Python function, which is an agent that you already have."
    )
    python: Annotated[str | None, Flag(metavar="PATH")] = Field(
        None, description="Run the agent or the Inspect task with this Python interpreter."
    )

    def perform(self, client: Client) -> Path:
        if task := self.named_task(client):
            if self.agent:
                raise MachineError("Give --agent or --inspect, not both.")
            return task.new_machine(self.name, self.python)
        if self.agent:
            return new_agent_machine(client.workspace, self.name, self.agent, self.python)
        if self.python:
            raise MachineError("--python is the interpreter of an agent. Give --agent MODULE:FUNCTION too.")
        return new_machine(client.workspace, self.name)


class Moving(Options):
    name: MachineName
    force: bool = Field(False, description="Overwrite your edits, even if they are stored nowhere else.")
    yes: bool = Field(
        False, description="Also change the files that the machine's folder links to, without asking first."
    )

    def _versioning(self, client: Client) -> Versioning:
        def agree(question: str) -> bool:
            client.notify(Caution(f"{question} Yes."))
            return True

        return Versioning(client, self.name, agree if self.yes else client.ask)


class CommitVersion(Moving):
    """The candidate must have passed the gate with `better` or `no_worse`, and the machine must not have changed since.
    Otherwise the command exits with code 1. It writes the candidate's files to the working tree, and does not run `git
    commit`."""

    arguments = ("name", "candidate")

    candidate: str | None = Field(
        None, description="Give the candidate's id, or its first characters. The default is the newest candidate."
    )
    force: bool = Field(False, description="Commit even if the gate objects. The version is recorded as forced.")
    edits: bool = Field(False, description="Commit the working tree without measuring it. This needs --force.")
    message: Annotated[str | None, Flag("--message -m")] = Field(
        None, description="Store this message with the version."
    )
    allow_undo: AllowUndo = False

    def perform(self, client: Client) -> Moved:
        if self.candidate and self.edits:
            raise MachineError("Give a candidate or --edits, not both.")
        versioning = self._versioning(client)
        make_live = versioning.commit_edits if self.edits else partial(versioning.commit, self.candidate)
        return make_live(force=self.force, allow_undo=self.allow_undo, message=self.message)


class RevertVersion(Moving):
    """That version's files are written to the working tree."""

    to: int | None = Field(
        None,
        ge=1,
        description="Go back to the version with this number. The default is the version before the live one.",
    )

    def perform(self, client: Client) -> Moved:
        return self._versioning(client).revert(force=self.force, to=self.to)


class Checkout(Moving):
    """Case files are not part of a version, so they do not change."""

    def perform(self, client: Client) -> Moved:
        return self._versioning(client).checkout(force=self.force)
