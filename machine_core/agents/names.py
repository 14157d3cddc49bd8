"""An outside agent asks for models by name, and this says where each name goes."""

from collections.abc import Callable
from dataclasses import dataclass

from machine_core.definition.machine import Machine
from machine_core.models.prompt import StreamingModel
from machine_core.models.route import Route
from machine_core.models.written import AskedApi
from machine_core.records.faults import PauseJob
from machine_core.records.inspect_sample import GRADER, OWN_MODEL
from machine_core.records.text import excerpt


@dataclass(frozen=True)
class AgentModels:
    machine: Machine
    route: Route  # of the machine's own model
    open: Callable[[Route], StreamingModel]
    # It is given a name that is not mapped, and gives the first such name that any run of the job has asked for.
    first_unmapped: Callable[[str], str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.route.model, *self.machine.models, *self.route.mapped]))

    def route_for(self, name: str, api: AskedApi) -> Route:
        """One name may go to the machine's model unsaid. A second would make two of the agent's models into one."""
        if name in self.route.mapped or name in self.machine.models:
            return self.route.mapped.get(name, self.route)
        if self.machine.inspect_task and name == OWN_MODEL:
            return self.route
        if self.machine.inspect_task:
            raise unmapped_in_task(name)
        if api == "embeddings":
            raise _unmapped(f"embeddings from {excerpt(name)!r}, which is not mapped", name)
        if (first := self.first_unmapped(name)) != name:
            both = f"two models, {excerpt(first)!r} and {excerpt(name)!r}, and both would go to {self.route.name}"
            raise _unmapped(both, name)
        return self.route


def unmapped_in_task(name: str) -> PauseJob:
    """A task has a way to ask for the model that is measured, so a name always means another."""
    name = excerpt(name)
    return PauseJob(
        f"The task names the model {name}, which is not mapped. Run it with --map {name}=PROVIDER:MODEL. "
        f"If it is a judge, --map {GRADER}=PROVIDER:MODEL will do.",
        "unmapped_model",
    )


def _unmapped(what: str, name: str) -> PauseJob:
    name = excerpt(name)
    return PauseJob(
        f"The agent asked for {what}. Say where each name goes, and start a new job: give "
        f'--map {name}=PROVIDER:MODEL, or put models={{"{name}": "PROVIDER:MODEL"}} in its machine.py.',
        "unmapped_model",
    )
