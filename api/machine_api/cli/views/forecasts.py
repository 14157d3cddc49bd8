"""What a suite would cost, and how long it would take."""

from machine_api import formats
from machine_api.cli.terminal import Terminal
from machine_api.service.forecast import Forecast
from machine_core.records.money import format_money, to_dollars
from machine_core.records.text import plural


def show_forecast(terminal: Terminal, forecast: Forecast) -> None:
    basis = plural(forecast.based_on, "earlier run") + ("" if forecast.same_model else " of other models")
    unknown = "unknown: a model has no price" if forecast.based_on else "unknown"
    terminal.facts(
        [
            ("trials", f"{forecast.planned:,}, {forecast.concurrency:,} at a time"),
            ("cost", unknown if forecast.cost is None else f"about {format_money(forecast.cost)}"),
            ("time", "unknown" if forecast.seconds is None else f"about {formats.duration(forecast.seconds)}"),
            ("from", basis if forecast.based_on else "no earlier runs; make a few with --limit 5"),
        ]
    )
    terminal.document({**dict(forecast), "cost_usd": forecast.cost and to_dollars(forecast.cost)})
