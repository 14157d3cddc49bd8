"""The edge reads --harness, --provider and --base-url here, once, into a provider and perhaps an agent program."""

from collections.abc import Callable, Sequence

from machine_core.agents.registry import AGENTS
from machine_core.definition.manifest import Manifest
from machine_core.models.options import ModelOptions, provider_prefix
from machine_core.models.registry import DEFAULT_PROVIDER, PROVIDERS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.models.services import NAMED, model_name
from machine_core.records.errors import MachineError


def choose_harness(options: ModelOptions, routes: Callable[[Routing], list[Route]] | None = None) -> Routing:
    """No provider need be chosen if every model among the job's `routes` names its own."""
    program = options.program
    for name in {program, options.provider} & options.providers.keys() - {*PROVIDERS}:
        raise MachineError(f"A provider from machine.toml is named with its model, as in --model {name}:MODEL.")
    if program and not (program in AGENTS and AGENTS[program].is_harness):
        raise _no_such(program, for_program=False)
    if options.provider and not program:
        names = " or ".join(programs())
        raise MachineError(f"--provider goes with --harness {names}. Or give --harness {options.provider}.")
    implied = "openai" if options.base_url else provider_prefix(options.model or "")
    provider = options.named_provider or implied or default_provider() or NAMED
    if provider != NAMED and not (provider in PROVIDERS and PROVIDERS[provider].drives_agents):
        raise _no_such(provider, for_program=bool(program))
    if options.base_url and not PROVIDERS[provider].takes_base_url:
        raise MachineError(
            f"--base-url goes with --{'provider' if program else 'harness'} openai, "
            f"so that the key of {provider} is sent to {provider} alone."
        )
    rest = options.model_copy(update={"harness": None, "provider": None})
    routing = Routing(provider=provider, program=program, options=rest)
    if provider == NAMED and (not routes or any(route.provider == NAMED for route in routes(routing))):
        raise _no_such(None, for_program=bool(program))
    return routing


def recorded_model(harness: str, model: str) -> str:
    """Name a stored run's model. Earlier releases left its provider in `harness`, unless a program drove the run."""
    is_named = not harness or not model or model.startswith(f"{harness}:") or is_program(harness)
    return model if is_named else model_name(harness, model)


def is_program(harness: str) -> bool:
    return harness in AGENTS and harness not in PROVIDERS


def default_provider() -> str | None:
    return DEFAULT_PROVIDER if PROVIDERS[DEFAULT_PROVIDER].key else None


def programs() -> dict[str, str]:
    return {name: agent.summary for name, agent in AGENTS.usable.items() if agent.is_harness}


def missing_for(route: Route) -> str | None:
    """Give the remedy if this computer lacks the route's key or one of its programs."""
    return (
        route.missing_key()
        or route.sender.missing(route)
        or (AGENTS[route.program].missing() if route.program else None)
    )


def usual_concurrency(routes: list[Route], machines: Sequence[Manifest] = ()) -> int | None:
    """Give None if nothing holds it below the usual."""
    limits = [route.sender.concurrency_for(route) for route in routes]
    limits += [AGENTS[route.program].usual_concurrency for route in routes if route.program]
    limits += [AGENTS[machine.agent.kind].usual_concurrency for machine in machines if machine.agent]
    return min(filter(None, limits), default=None)


def _no_such(named: str | None, *, for_program: bool) -> MachineError:
    known = {name: provider.summary for name, provider in PROVIDERS.usable.items() if provider.drives_agents}
    noun, hint = ("provider", "") if for_program else ("harness", " (or set MACHINE_HARNESS)")
    unset = f"No {noun} is chosen, and {PROVIDERS[DEFAULT_PROVIDER].key_variable} is not set."
    listed = known if for_program else known | programs()
    choices = "".join(f"\n  --{noun} {name:<10} {summary}" for name, summary in listed.items())
    choices += "\nOr name each model as PROVIDER:MODEL."
    return MachineError(f"{f'There is no {noun} {named!r}.' if named else unset} Choose one{hint}:{choices}")
