"""The tools that only read, and so are free."""

from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from machine_api.sdk import connection_of
from machine_core import MachineError, Person, tool

NO_WORKSPACE = "There is no workspace to read: this is a suite, not a chat. Go by what the message says."


@tool
def list_machines(person: Person | None) -> dict[str, str] | str:
    """Every machine with its intent, or with the reason that it cannot be used."""
    if person is None:
        return NO_WORKSPACE
    found = connection_of(person).machines()
    return {name: str(one) if isinstance(one, MachineError) else one.intent for name, one in found.items()}


@tool
def show_machine(name: str, person: Person | None) -> dict[str, Any] | str:
    """A machine's instructions, model, tools and criteria, how many cases it has, and its versions and candidates."""
    if person is None:
        return NO_WORKSPACE
    machine = connection_of(person).load(name)
    manifest, candidates = machine.manifest(), machine.candidates(pending=False)[:5]
    return manifest.model_dump(include={"name", "parent", "intent", "instructions", "model", "criteria"}) | {
        "tools": [one.name for one in manifest.tools],
        "training_cases": len(machine.cases()),
        "held_out_cases": len(machine.cases(holdout=True)),
        "newest_versions": [one.number for one in islice(machine.versions(), 5)],
        "newest_candidates": [
            one.status().model_dump(exclude={"manifest": True, "decision": {"cases"}}) for one in candidates
        ],
    }


@tool
def recent_runs(
    name: str, person: Person | None, imperfect: bool = False, limit: Annotated[int, Field(ge=1, le=50)] = 10
) -> list[dict[str, Any]] | str:
    """A machine's newest runs, with their cost and the reason for each imperfect score. Held-out runs are left out."""
    if person is None:
        return NO_WORKSPACE
    connection = connection_of(person)
    machine, shown = connection.load(name), []
    for run in islice((run for run in machine.runs(imperfect=imperfect) if not run.held_out), limit):
        scores = next((card.scores for card in connection.run(run.id).scorecards), {})
        reasons = {criterion: score.reason[:300] for criterion, score in scores.items() if score.value < 1}
        facts = run.model_dump(include={"id", "version", "status", "input", "output", "score", "scores", "error"})
        shown.append(facts | {"reasons": reasons, "cost_usd": (run.cost + run.judge_cost) / 1e9})
    return shown or f"{machine.name} has no such runs."
