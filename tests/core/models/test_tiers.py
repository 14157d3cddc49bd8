from decimal import Decimal

import pytest

from machine_core.jobs.shared_steps import asked_route
from machine_core.models.options import ModelOptions
from machine_core.models.prices import FREE, Price, PriceChange, Rates
from machine_core.models.routing import Routing
from machine_core.models.services import ProviderEntry
from machine_core.records.usage import Usage


def priced(model, **options):
    routing = Routing(provider="openai", options=ModelOptions(**options))
    routing = routing.priced([routing.agent(model)])
    return Routing.model_validate_json(routing.model_dump_json()).agent(model)


def test_a_job_keeps_the_lists_own_rates_for_each_tier():
    route = priced("o3")
    rates = [(one.input, one.cached_input) for one in map(route.price_at, (None, "batch", "flex"))]
    assert rates == [(2, Decimal("0.5")), (1, Decimal("0.5")), (1, Decimal("0.25"))]
    assert route.model_copy(update={"tier": "batch"}).worst_case(1000, 100) * 2 == route.worst_case(1000, 100)


def test_any_other_price_is_halved_in_all_its_parts():
    long = {1000: Rates(input=4, output=8, cached_input=2)}
    later = PriceChange(price=Price(input=6, output=6, above=long), since="2020-01-01")
    for price in (Price(input=1, output=2, above=long), Price(input=1, output=2, changes=[later])):
        for usage in (Usage(input=10, output=10), Usage(input=2000, cache_read=100, output=10)):
            assert priced("m", prices={"m": price}).price_at("batch").cost(usage) * 2 == price.cost(usage)


@pytest.mark.parametrize(
    ("model", "options", "tiers"),
    [
        ("gpt-6-sol", {}, ["flex", "batch"]),
        ("gpt-4.1", {}, ["batch"]),
        ("anthropic:claude-sonnet-5-5", {}, ["batch"]),
        ("openrouter:openai/gpt-6-sol", {}, []),
        ("azure:gpt-6-sol", {}, []),
        ("m", {"base_url": "http://127.0.0.1:1/v1"}, ["flex", "batch"]),
        ("m", {"base_url": "https://openrouter.ai/api/v1"}, []),
        ("ours:m", {"providers": {"ours": ProviderEntry(base_url="http://127.0.0.1:1")}}, []),
        ("anthropic:m", {"providers": {"anthropic": ProviderEntry(base_url="http://127.0.0.1:1")}}, []),
    ],
)
def test_only_openai_and_anthropic_and_their_proxies_have_tiers(model, options, tiers):
    assert [tier for tier in ("flex", "batch") if not priced(model, **options).why_not_at(tier)] == tiers


def test_the_tier_is_for_the_paid_models_of_the_agent_and_the_judges():
    routing = Routing(provider="openai", options=ModelOptions(tier="flex"), prices={"openai:free": FREE})
    agent = routing.speaker("m", {"small": "small", "free": "free", "index": "text-embedding-3-small"})
    assert [route.tier for route in agent.with_mapped] == ["flex", "flex", None, None]
    assert routing.judge(agent).tier == routing.judge(routing.agent("free"), "large").tier == "flex"
    others = [routing.route("m"), asked_route(routing, agent, None), routing.jev("jev")]
    assert not any(route.tier for route in [*others, routing.model_copy(update={"provider": "echo"}).agent("m")])
