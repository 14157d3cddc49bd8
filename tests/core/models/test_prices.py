"""Prices and amounts of money."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.prices import FREE, Premiums, Price, Rates
from machine_core.models.registry import PROVIDERS
from machine_core.records.money import format_money, parse_amount
from machine_core.records.usage import Usage
from tests.support.seeded import seeded

counts = st.integers(0, 10**6)
rates = st.decimals(0, 1000, places=4)
premiums = st.builds(Premiums, counts, st.booleans())


@seeded
@given(st.lists(rates, min_size=6, max_size=6), counts, counts, counts, counts, counts, premiums)
def test_no_call_costs_more_than_its_worst_case(rate, uncached, read, write, output, spare, premiums):
    long = {500_000: Rates(input=rate[4], output=rate[5])}
    price = Price(input=rate[0], output=rate[1], cached_input=rate[2], cache_write=rate[3], above=long)
    usage = Usage(input=uncached, cache_read=read, cache_write=write, output=output)
    assert price.cost(usage, premiums=premiums) <= price.worst_case(usage.prompt + spare, output + spare, premiums)


def listed_price(provider, model, url=None):
    return PROVIDERS[provider].price(model, url)


def test_a_price_is_its_provider_s_own():
    assert listed_price("tinker", "Qwen/Qwen3-8B").input == Decimal("0.20")
    assert listed_price("openrouter", "qwen/qwen3-8b") not in (None, listed_price("tinker", "Qwen/Qwen3-8B"))
    assert listed_price("openai", "gpt-4o-mini", "https://api.openai.com/v1").cached_input == Decimal("0.075")
    assert listed_price("openai", "gpt-4o-mini", "http://127.0.0.1:8000/v1") is None
    tiered = listed_price("openrouter", "anthropic/claude-sonnet-4.5")
    assert tiered.cost(Usage(input=400_000)) == 4 * tiered.cost(Usage(input=200_000))


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-haiku-5-5", "claude-sonnet-5-6", "claude-fable-5-2"])
@pytest.mark.parametrize("tokens", [1000, 400_000])
def test_a_long_cache_write_costs_what_genai_prices_says(model, tokens):
    import genai_prices

    counts = genai_prices.Usage(input_tokens=tokens, cache_write_tokens=tokens, cache_write_1h_tokens=tokens // 2)
    theirs = genai_prices.calc_price(counts, model, provider_id="anthropic").total_price
    assert (
        listed_price("anthropic", model).cost(Usage(cache_write=tokens), premiums=Premiums(tokens // 2))
        == theirs * 10**9
    )


@pytest.mark.parametrize(
    ("provider", "model", "url", "is_free"),
    [
        ("ollama", "qwen3:8b", "http://127.0.0.1:11434/v1", True),
        ("vllm", "m", "http://localhost:8000/v1", True),
        ("vllm", "m", "http://[::1]:8000/v1", True),
        ("vllm", "m", "http://localhost.example/v1", False),
        ("ollama", "gpt-oss:120b-cloud", "http://127.0.0.1:11434/v1", False),
        ("ollama", "glm-5:cloud", "http://127.0.0.1:11434/v1", False),
    ],
)
def test_only_what_runs_on_this_computer_is_free(provider, model, url, is_free):
    assert listed_price(provider, model, url) == (FREE if is_free else None)


@pytest.mark.parametrize("text", ["$0.00", "$0.10", "$0.0002", "$0.000000042", "$1.25"])
def test_money_reads_back_as_it_is_shown(text):
    assert format_money(parse_amount(text)) == text
