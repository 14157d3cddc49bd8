"""The tools that change what is live or trusted."""

from machine_api.sdk import connection_of
from machine_core import MachineError, Person, tool

from .asking import quoted, require_person, require_yes


@tool
def approve(name: str, person: Person | None) -> str:
    """Show the person a model-written child's code, and ask them directly whether it may run. You have no say in it."""
    person = require_person(person)
    review = connection_of(person).review(name)
    if not review.paths:
        return f"{name} needs no approval."
    # The code is part of the question, since not every interface shows lines of progress.
    require_yes(person, f"{review.listing}\n{review.question}")
    review.approve()
    return f"The person approved {name}."


@tool
def commit(name: str, person: Person | None, candidate: str | None = None, force: bool = False) -> str:
    """Ask the person to make a candidate, by default the newest, the live version. `force` overrides the gate."""
    person = require_person(person)
    machine = connection_of(person).load(name)
    found = [one for one in machine.candidates(pending=not candidate) if one.id.startswith(candidate or "")]
    if not found:
        raise MachineError(f"{machine.name} has no {f'candidate {candidate}' if candidate else 'pending candidate'}.")
    chosen = found[0]
    verdict = decision.verdict if (decision := chosen.status().decision) else "not yet known"
    how = " by force, whatever the gate says" if force else ""
    require_yes(person, f"The gate's verdict is {verdict}. Make candidate {chosen.id} of {machine.name} live{how}?")
    return f"v{chosen.commit(force=force).number} of {machine.name} is live{', by force' if force else ''}."


@tool
def revert(name: str, person: Person | None, force: bool = False) -> str:
    """Ask the person to go back one version. `force` overwrites their edits."""
    person = require_person(person)
    how = ", and overwrite your edits to its files" if force else ""
    require_yes(person, f"Take {quoted(name)} back one version{how}?")
    return f"v{connection_of(person).revert(name, force=force).number} of {name} is live."
