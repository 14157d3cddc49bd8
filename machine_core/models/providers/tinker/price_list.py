"""This reads the price list that Tinker publishes."""

import json
import os
import re
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from machine_core.models.price_lists import PriceList
from machine_core.models.prices import Price
from machine_core.models.registry import PROVIDERS

KEPT = TypeAdapter(dict[str, Price], config={"defer_build": True})

_URL_VARIABLE = "TINKER_PRICES_URL"
_URL = "https://tinker-docs.thinkingmachines.ai/tinker/models.json"
_FIELDS = {"input": "prefill", "output": "sample", "cached_input": "cached_prefill", "train": "train"}
_DOLLARS = re.compile(r"\s*\$?(\d{1,7}(?:\.\d{1,9})?)\s*")

# From Tinker's user guide, December 2026.
TINKER_PRICES = {
    "Qwen/Qwen3-8B": Price(input=Decimal("0.20"), output=Decimal("0.60")),
    "Qwen/Qwen3.6-35B-A3B": Price(input=Decimal("0.54"), output=Decimal("1.34")),
    "Qwen/Qwen3.8-27B": Price(input=Decimal("1.86"), output=Decimal("5.60")),
    "thinkingmachines/Inkling-Small": Price(input=Decimal("1.16"), output=Decimal("2.88")),
}


def is_relevant() -> bool:
    """It is read unasked only if there is a key, and never for a server that is not Tinker's."""
    tinker = PROVIDERS["tinker"]
    return bool(os.environ.get(_URL_VARIABLE) or (tinker.key and tinker.own_url == tinker.url))


def _to_keep(downloaded: str) -> str:
    if not (prices := parse(json.loads(downloaded))):
        raise ValueError("it holds no prices")
    return KEPT.dump_json(prices).decode()


TINKER_LIST = PriceList("tinker", "Tinker's prices", _URL, _URL_VARIABLE, _to_keep)


def parse(rows: Any) -> dict[str, Price]:
    """A price that is not one plain amount is left unknown, since a misread one would break a budget."""
    prices = {}
    for row in rows if isinstance(rows, list) else ():
        if isinstance(row, dict) and isinstance(model := row.get("tinker_id"), str) and 0 < len(model) <= 400:
            amounts = {ours: _DOLLARS.fullmatch(str(row.get(theirs))) for ours, theirs in _FIELDS.items()}
            try:
                prices[model] = Price.model_validate({name: Decimal(at[1]) for name, at in amounts.items() if at})
            except ValidationError:
                continue
    return prices
