"""The tools that only read, and so are free."""

from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from machine_api.client import Client
from machine_core import MachineError, tool
from machine_core.definition.person import Person
from machine_core.records.money import to_dollars
from machine_core.records.text import excerpt
from machine_workers.store.database.pages import every

NO_WORKSPACE = "There is no workspace to read: this is a suite, not a chat. Go by what the message says."


@tool
def list_machines(person: Person | None) -> dict[str, str] | str:
    """Every machine with its intent, or with the reason that it cannot be used."""
    if person is None:
        return NO_WORKSPACE
    client: Client = person.client
    found = client.workspace.load_all(client.workspace.names())
    return {name: str(one) if isinstance(one, MachineError) else one.machine.intent for name, one in found.items()}


@tool
def show_machine(name: str, person: Person | None) -> dict[str, Any] | str:
    """A machine's instructions, model, tools and criteria, how many cases it has, and its versions and candidates."""
    if person is None:
        return NO_WORKSPACE
    client: Client = person.client
    workspace, versions = client.workspace, client.service.versions
    machine = workspace.load(name).manifest
    candidates = every(lambda cursor: versions.candidates(workspace.project, machine.name, cursor=cursor))

    def count(*, held_out: bool) -> int:
        has_file = workspace.case_file(machine.name, held_out=held_out)
        return len(workspace.cases(machine.name, held_out=held_out)) if has_file else 0

    return machine.model_dump(include={"name", "parent", "intent", "instructions", "model", "criteria"}) | {
        "tools": [one.name for one in machine.tools],
        "training_cases": count(held_out=False),
        "held_out_cases": count(held_out=True),
        "newest_versions": [one.number for one in versions.find(workspace.project, machine.name, limit=5).items],
        "newest_candidates": [
            one.model_dump(exclude={"manifest": True, "decision": {"cases"}}) for one in islice(candidates, 5)
        ],
    }


@tool
def recent_runs(
    name: str, person: Person | None, imperfect: bool = False, limit: Annotated[int, Field(ge=1, le=50)] = 10
) -> list[dict[str, Any]] | str:
    """A machine's newest runs, with their cost and the reason for each imperfect score. Held-out runs are left out."""
    if person is None:
        return NO_WORKSPACE
    client: Client = person.client
    project, machine, runs = client.workspace.project, client.workspace.resolve(name), client.service.runs
    newest = every(lambda cursor: runs.find(project, machine, imperfect=imperfect, cursor=cursor))
    shown = []
    for run in islice((run for run in newest if not run.held_out), limit):
        scores = next((card.scores for card in runs.get(run.id).scorecards), {})
        reasons = {criterion: excerpt(score.reason, 300) for criterion, score in scores.items() if score.value < 1}
        facts = run.model_dump(include={"id", "version", "status", "input", "output", "score", "scores", "error"})
        shown.append(facts | {"reasons": reasons, "cost_usd": to_dollars(run.cost + run.judge_cost)})
    return shown or f"{machine} has no such runs."
