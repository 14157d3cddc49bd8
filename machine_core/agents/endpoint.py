"""A deployed service can be the agent."""

from concurrent.futures import Future
from contextlib import closing

from machine_core.agents.builtin import final_reply, record_reply, stop_reason_of
from machine_core.agents.context import Agent, RunContext
from machine_core.agents.driver import Driver
from machine_core.agents.gateway.server import Gateway
from machine_core.agents.gateway.serving import AgentEnding, serve
from machine_core.agents.task import task_of, text_of
from machine_core.definition.agent import AgentEndpoint, filled, placeholders_in
from machine_core.models.prompt import Prompt
from machine_core.models.provider import ProviderRequest
from machine_core.models.registry import ENDPOINT, PROVIDERS
from machine_core.records.faults import PauseJob, ProviderFault, StopReason
from machine_core.records.run import Run

_LONGEST_POST = 24 * 3600  # The run's deadline ends it, and that does not count the time for which we hold its calls.


class EndpointAgent(Agent):
    is_harness = False

    def run(self, context: RunContext) -> StopReason:
        agent = context.machine.agent
        assert isinstance(agent, AgentEndpoint)
        if agent.uses_gateway:
            with closing(Gateway()) as gateway:
                prompt = _prompt(agent, context, base_url=f"{gateway.url}/v1", token=gateway.token)
                driver = Driver(gateway, gateway.in_background(lambda: _post(agent, prompt)))
                return serve(context, driver, lambda: _ending(driver.ending, context.run))
        prompt = _prompt(agent, context)
        stop = None if final_reply(context.run) else record_reply(context, context.model, prompt)
        return stop or stop_reason_of(context.run.replies[-1], context.machine.output_schema)


def _prompt(agent: AgentEndpoint, context: RunContext, **more: str) -> Prompt:
    task = task_of(context)
    text = task.input if "messages" in placeholders_in(agent.body) else text_of(task)
    body = filled(agent.body, {"input": text, "instructions": task.instructions, "messages": task.messages, **more})
    settings = {"body": body, "answer": agent.answer, "cost": agent.cost, "key_header": agent.key_header}
    return Prompt(messages=context.run.trajectory[:2], extra_body=settings, has_history=True)


def _post(agent: AgentEndpoint, prompt: Prompt) -> str:
    """This call is not metered, since what it spends passes the gateway."""
    provider, route = PROVIDERS[ENDPOINT], agent.route
    route.require_key()
    body = provider.encode(route, prompt, stream=False)
    return provider.send(ProviderRequest(route, prompt, body, _LONGEST_POST, lambda _: None), None).message.text


def _ending(answer: Future[str], run: Run) -> AgentEnding:
    """A 500 is the service's own code raising, and so is its refusal of a request that it had begun to work on."""
    try:
        return AgentEnding(answer.result())
    except ProviderFault as fault:
        if fault.status == 500 or (run.replies and fault.status in (400, 422)):
            return AgentEnding(fault=str(fault))
        if fault.kind in ("blocked", "unreachable"):
            raise PauseJob(str(fault), fault.code) from None
        raise
