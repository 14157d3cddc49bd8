"""This view shows what a suite would cost each way."""

from collections.abc import Iterator

from machine_api import formats
from machine_api.cli.terminal import Terminal
from machine_api.service.forecasts import Forecast
from machine_core.records.money import format_money, to_dollars
from machine_core.records.text import plural


def show_forecast(terminal: Terminal, forecast: Forecast) -> None:
    basis = plural(forecast.based_on, "earlier run") + ("" if forecast.same_model else " of other models")
    unknown = "unknown: a model has no price" if forecast.based_on else "unknown"
    terminal.facts(
        [
            ("trials", f"{forecast.planned:,}, {forecast.concurrency:,} at a time"),
            ("reused", f"{forecast.reused:,}, which the cost and the time leave out" if forecast.reused else None),
            ("cost", unknown if forecast.cost is None else f"about {format_money(forecast.cost)}"),
            *_other_ways(forecast),
            ("time", "unknown" if forecast.seconds is None else f"about {formats.duration(forecast.seconds)}"),
            ("from", basis if forecast.based_on else "no earlier runs; make a few with --limit 5"),
        ]
    )
    terminal.document({**dict(forecast), "cost_usd": forecast.cost and to_dollars(forecast.cost)})


def _other_ways(forecast: Forecast) -> Iterator[tuple[str, str]]:
    if forecast.fewest and forecast.most:
        runs = f"after {forecast.fewest:,} to about {forecast.most:,} trials"
        least, most = ((forecast.cost or 0) * count // forecast.planned for count in (forecast.fewest, forecast.most))
        yield "if it stops early", f"{format_money(least)} to {format_money(most)}, {runs}" if most else runs
    if forecast.listed_cost and forecast.listed_cost != forecast.cost:
        yield "with no saving", f"about {format_money(forecast.listed_cost)}"
    for tier, cost in forecast.tier_costs.items():
        price = "about half the listed price" if cost is None else f"about {format_money(cost)}"
        if tier == "batch" and (budget := forecast.budget_for_one_batch):
            price += f"; in several batches in turn if the budget is under about {format_money(budget)}"
        yield f"--tier {tier}", price
