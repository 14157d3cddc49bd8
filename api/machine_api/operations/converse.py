"""This operation lets a machine talk with its counterpart."""

from typing import Annotated

from pydantic import Field

from machine_api.client import Client
from machine_api.options import Flag, JobOptions, MachineName
from machine_api.service.records import RunDetail
from machine_api.sessions.session import Conversation
from machine_core.definition.workspace import Workspace
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.text import excerpt, well_formed


class Converse(JobOptions):
    arguments = ("name", "case")

    name: MachineName
    case: str | None = Field(
        None,
        description="Give a case's id or number, or a sentence that tells the simulated user what to do. The default "
        "is the first case.",
    )
    grade: Annotated[bool, Flag("--eval")] = Field(False, description="Grade both sides, each with its own rubric.")

    def perform(self, client: Client) -> list[RunDetail]:
        """Give each side's run."""
        conversation, case = self.begin(client)
        conversation.hold(case, lambda speaker, event: None)
        if self.grade:
            conversation.grade()
        return conversation.stored

    def begin(self, client: Client) -> tuple[Conversation, Case]:
        loaded = client.workspace.load(self.name)
        conversation, case = Conversation(client, loaded, self), _case(client.workspace, loaded.machine.name, self.case)
        if self.grade and case.has_hidden_tests:
            raise MachineError(
                f"The case has hidden tests, which only a suite runs: machine suite {loaded.machine.name}"
            )
        client.notify(f"Brief: {case.input}")
        return conversation, case


def _case(workspace: Workspace, name: str, typed: str | None) -> Case:
    cases = workspace.cases(name) if typed is None or workspace.case_file(name) else []
    if typed is None:
        return cases[0]
    by_number = {str(number): case for number, case in enumerate(cases, 1)}
    if found := (by_number | {case.id: case for case in cases}).get(typed):
        return found
    if len(typed.split()) < 2:
        ids = excerpt(", ".join(case.id for case in cases[:50]), 400)
        raise NotFound(f"{name} has no case {typed!r}. Give a brief in a sentence, or one of: {ids}")
    return Case(id="input", input=well_formed(typed))
