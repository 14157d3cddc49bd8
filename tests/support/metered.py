"""Fixtures that call a provider by the metered path, with no store behind it."""

import pytest

from machine_core.models.health import Health
from machine_core.models.metered import MeteredModel, Patience
from machine_core.models.options import ModelOptions
from machine_core.models.prices import Price
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import Routing
from machine_core.records.messages import SystemMessage, ToolResult, UserMessage
from machine_core.records.run import Stopwatch
from tests.support.services import CACHED, FRESH, OUTPUT

PRICE = Price(input=1, cached_input="0.5", output=2)
CALL_COST = FRESH * 1000 + CACHED * 500 + OUTPUT * 2000
LOOK = ToolSchema(name="look", description="Look.", input_schema={"type": "object", "properties": {}})
HELLO = Prompt(messages=[UserMessage(text="Hello")])


class Payer:
    """A meter that keeps a list."""

    def __init__(self):
        self.reserved, self.settled, self.waits = [], [], []

    def reserve(self, route, purpose, worst_case, tokens):
        self.reserved.append(worst_case)

    def settle(self, reservation, cost, usage=None, *, estimated=False, saved=None):
        self.settled.append(cost)

    def settle_failed(self, reservation, failed, pause):
        self.settled.append(failed.cost)

    def wait(self, seconds):
        self.waits.append(seconds)

    is_probing = heard_from = lambda *arguments: None


@pytest.fixture
def payer():
    return Payer()


@pytest.fixture
def connect(payer):
    opened = []

    def connect(name, effort="low", **entries):
        """`name` is a provider's, with or without a model."""
        name = name if ":" in name else f"{name}:m"
        route = Routing(provider="local", options=ModelOptions(providers=entries), prices={name: PRICE}).route(
            name, effort
        )
        opened.append(provider := PROVIDERS.new(route.sent_by or route.provider))
        return MeteredModel(route, provider, payer, Health(), Patience(30, 0, 1), Stopwatch(), lambda _: None)

    yield connect
    for provider in opened:
        provider.close()


def look_twice(metered, on_delta=None, shown=None, **settings):
    """Play the three steps of a stand-in's model, and give all the messages."""
    said = {"content": shown} if shown else {"text": "See."}
    messages = [SystemMessage(text="Look twice."), UserMessage(**said)]
    for _ in range(3):
        reply = metered.complete(Prompt(messages=messages, tools=[LOOK], **settings), on_delta)
        messages += [reply, *(ToolResult(call_id=call.id, name="look", **said) for call in reply.tool_calls)]
    return messages
