"""Prices and amounts of money."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.prices import Price, Rates
from machine_core.models.registry import PROVIDERS
from machine_core.records.money import format_money, parse_amount
from machine_core.records.usage import Usage
from tests.support.seeded import seeded

counts = st.integers(0, 10**6)
rates = st.decimals(0, 1000, places=4)


@seeded
@given(st.lists(rates, min_size=6, max_size=6), counts, counts, counts, counts, counts)
def test_no_call_costs_more_than_its_worst_case(rate, uncached, read, write, output, spare):
    long = {500_000: Rates(input=rate[4], output=rate[5])}
    price = Price(input=rate[0], output=rate[1], cached_input=rate[2], cache_write=rate[3], above=long)
    usage = Usage(input=uncached, cache_read=read, cache_write=write, output=output)
    assert price.cost(usage) <= price.worst_case(usage.prompt + spare, output + spare)


def listed_price(provider, model, url=None):
    return PROVIDERS[provider].price(model, url)


def test_a_price_is_its_provider_s_own():
    assert listed_price("tinker", "Qwen/Qwen3-8B").input == Decimal("0.20")
    assert listed_price("openrouter", "qwen/qwen3-8b") not in (None, listed_price("tinker", "Qwen/Qwen3-8B"))
    assert listed_price("openai", "gpt-4o-mini", "https://api.openai.com/v1").cached_input == Decimal("0.075")
    assert listed_price("openai", "gpt-4o-mini", "http://127.0.0.1:8000/v1") is None
    tiered = listed_price("openrouter", "anthropic/claude-sonnet-4.5")
    assert tiered.cost(Usage(input=400_000)) == 4 * tiered.cost(Usage(input=200_000))


@pytest.mark.parametrize("text", ["$0.00", "$0.10", "$0.0002", "$0.000000042", "$1.25"])
def test_money_reads_back_as_it_is_shown(text):
    assert format_money(parse_amount(text)) == text
