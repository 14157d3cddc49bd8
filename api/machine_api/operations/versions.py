"""These operations make a machine, and move its live version."""

from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.inspect_choice import InspectChoice
from machine_api.options import Flag, Options
from machine_api.workspace.scaffold import new_agent_machine, new_machine
from machine_api.workspace.versions import Moved, Versioning
from machine_core.records.errors import Caution, MachineError

AllowUndo = Annotated[
    bool, Field(description="You mean to drop a live criterion, or to put back an older version's file.")
]


class NewMachine(InspectChoice):
    name: str = Field(description="PARENT/NAME makes a child.")
    agent: Annotated[str | None, Flag(metavar="MODULE:FUNCTION")] = Field(
        None, description="An agent that you already have."
    )
    python: Annotated[str | None, Flag(metavar="PATH")] = Field(
        None, description="That agent's or task's own interpreter."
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
    name: str
    force: bool = Field(False, description="Overwrite edits that are stored nowhere else.")
    yes: bool = Field(False, description="Also change the files that the machine's folder links to, without asking.")

    def _versioning(self, client: Client) -> Versioning:
        def agree(question: str) -> bool:
            client.notify(Caution(f"{question} Yes."))
            return True

        return Versioning(client, self.name, agree if self.yes else client.ask)


class CommitVersion(Moving):
    """It needs `better` or `no_worse` on held-out cases, and a machine unchanged since; else it exits 1. It writes the
    candidate's files, and leaves `git commit` to you."""

    arguments = ("name", "candidate")

    candidate: str | None = Field(None, description="Its id, or the start of it. By default, the newest.")
    force: bool = Field(False, description="Override the gate. The version records that.")
    edits: bool = Field(False, description="Commit the working tree, unmeasured. Needs --force.")
    message: Annotated[str | None, Flag("--message -m")] = Field(None, description="Why. The version records it.")
    allow_undo: AllowUndo = False

    def perform(self, client: Client) -> Moved:
        if self.candidate and self.edits:
            raise MachineError("Give a candidate or --edits, not both.")
        versioning = self._versioning(client)
        make_live = versioning.commit_edits if self.edits else partial(versioning.commit, self.candidate)
        return make_live(force=self.force, allow_undo=self.allow_undo, message=self.message)


class RevertVersion(Moving):
    """That version becomes live again, and its files are written."""

    to: int | None = Field(None, ge=1, description="A version's number. By default, the one before the live one.")

    def perform(self, client: Client) -> Moved:
        return self._versioning(client).revert(force=self.force, to=self.to)


class Checkout(Moving):
    """Case files are no part of a version, and stay as they are."""

    def perform(self, client: Client) -> Moved:
        return self._versioning(client).checkout(force=self.force)
