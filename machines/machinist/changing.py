"""The tools that change what is live or trusted."""

from machine_api.sdk import connection_of
from machine_core import MachineError, Person, tool

from .consent import asks_for_force
from .spending import NOTHING_DONE


@tool
def approve(name: str, person: Person | None) -> str:
    """Show the person a model-written child's code, and ask them directly whether it may run. You have no say in it."""
    if person is None:
        return NOTHING_DONE
    review = connection_of(person).review(name)
    if not review.paths:
        return f"{name} needs no approval."
    # The code is part of the question, since not every interface shows lines of progress.
    if not person.confirm(f"{review.listing}\n{review.question}"):
        return f"The person did not approve {name}. They can do so later with: machine approve {name}"
    review.approve()
    return f"The person approved {name}."


@tool
def commit(name: str, person: Person | None, candidate: str | None = None, force: bool = False) -> str:
    """Make a candidate, by default the newest, the live version. The gate must pass it unless the person says force."""
    if person is None:
        return NOTHING_DONE
    require_asked_for(force, person)
    version = connection_of(person).commit(name, candidate, force=force)
    return f"v{version.number} of {name} is live{', by force' if force else ''}."


@tool
def revert(name: str, person: Person | None, force: bool = False) -> str:
    """Go back one version. It overwrites no edits unless the person says force."""
    if person is None:
        return NOTHING_DONE
    require_asked_for(force, person)
    return f"v{connection_of(person).revert(name, force=force).number} of {name} is live."


def require_asked_for(force: bool, person: Person) -> None:
    if force and not asks_for_force(person.messages):
        raise MachineError('Nothing was changed. Force needs the person to ask for it, as in "force it".')
