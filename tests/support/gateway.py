"""A gateway with no job around it. Its agent is a function of the gateway, and runs on a thread of the test."""

from contextlib import closing
from dataclasses import replace

from machine_core import Criterion, Run, check, define_machine
from machine_core.agents.context import RunContext
from machine_core.agents.driver import Driver
from machine_core.agents.gateway.server import Gateway
from machine_core.agents.gateway.serving import AgentEnding, serve
from machine_core.agents.names import AgentModels
from machine_core.agents.toolbox import Toolbox
from machine_core.models.health import Health
from machine_core.models.metered import MeteredModel, Patience
from machine_core.models.prices import Price
from machine_core.models.registry import PROVIDERS
from machine_core.models.route import Route
from machine_core.records.run import Stopwatch


class Reservations(list):
    """This meter grants everything, and lists each worst case."""

    def reserve(self, route, purpose, worst_case, tokens=None):
        self.append(worst_case)

    def __getattr__(self, name):
        return lambda *arguments, **keywords: None


def context_for(run=None, **settings):
    rubric, evaluator = {"a": Criterion("A.")}, {"a": check("a", bool)}
    machine = define_machine(name="m", intent="T.", agent="json:loads", rubric=rubric, evaluator=evaluator, **settings)
    context = RunContext(machine, run or Run(input="Look twice."), None, Toolbox([], Stopwatch()))
    context.begin()
    return context


def served(agent, provider, run=None, meter=None, **settings):
    """Give the run. A token costs one nanodollar."""
    context, route = context_for(run, **settings), Route(provider=provider, model="m")
    route = route.model_copy(update={"price": Price(input="0.001", output="0.001")})
    with closing(Gateway()) as gateway, closing(PROVIDERS.new(provider)) as sender:
        meter, note = Reservations() if meter is None else meter, context.run.note_request
        model = MeteredModel(route, sender, meter, Health(), Patience(30, 0.01, 1), context.toolbox.clock, note)
        context = replace(context, models=AgentModels(context.machine, route, lambda _: model, lambda name: name))
        driver = Driver(gateway, gateway.in_background(lambda: agent(gateway)))
        context.run.stop_reason = serve(context, driver, lambda: AgentEnding(driver.ending.result()))
    return context.run
