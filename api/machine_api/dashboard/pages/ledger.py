"""Where did the money go?"""

import time
from collections import Counter, defaultdict
from typing import Literal, get_args

from fastapi import APIRouter, Response

from machine_api.dashboard.charts import Axis, Bar, Chart
from machine_api.dashboard.site import Visiting
from machine_api.service.records import HOUR, Cursor, Heading
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money

router = APIRouter()

Dimension = Literal["model", "member", "purpose", "machine"]
Period = Literal["day", "week", "month", "year"]

# Hours to a bar, how many bars, and how each is labelled.
_PERIODS: dict[Period, tuple[int, int, str]] = {
    "day": (1, 24, "%H:00"),
    "week": (6, 28, "%a %H:00"),
    "month": (24, 30, "%b %d"),
    "year": (24 * 7, 52, "%b %d"),
}
_COLOURS = 5  # the smaller spenders share one more
_ENTRIES = 15


@router.get("/ledger")
def ledger(
    visit: Visiting, period: Period = "month", by: Dimension = "model", before: Cursor | None = None
) -> Response:
    hours, bars, layout = _PERIODS[period]
    first = (int(time.time()) // HOUR // hours - bars + 1) * hours
    sums = {heading: amount for heading, amount in visit.site.tally.sums().items() if heading.hour >= first}
    totals = {dimension: _totals(sums, dimension) for dimension in get_args(Dimension)}
    colours = {name: min(rank, _COLOURS) for rank, (name, _) in enumerate(totals[by])}

    stacks: dict[int, Counter[int]] = defaultdict(Counter)
    for heading, amount in sums.items():
        stacks[min((heading.hour - first) // hours, bars - 1)][colours[getattr(heading, by)]] += amount
    labels = [time.strftime(layout, time.gmtime((first + place * hours) * HOUR)) for place in range(bars)]
    legend = [*list(colours)[:_COLOURS], *(["others"] if len(colours) > _COLOURS else [])]
    entries = visit.service.ledger.entries(cursor=before, limit=_ENTRIES)
    with visit.read() as store:
        jobs = {entry.job for entry in entries.items if entry.job and not store.is_session(entry.job)}
    return visit.page(
        "ledger.html",
        periods=_PERIODS,
        period=period,
        by=by,
        spent=sum(sums.values()),
        totals=totals,
        legend=legend,
        chart=_chart(stacks, labels, legend),
        budgets=visit.service.ledger.budgets(limit=MAX_PAGE).items,
        entries=entries,
        jobs=jobs,
        before=before,
    )


def _totals(sums: dict[Heading, int], dimension: str) -> list[tuple[str, int]]:
    totals: Counter[str] = Counter()
    for heading, amount in sums.items():
        totals[getattr(heading, dimension)] += amount
    return totals.most_common()


def _chart(stacks: dict[int, Counter[int]], labels: list[str], legend: list[str]) -> Chart:
    bars = []
    for place, stack in stacks.items():
        height = 0
        for colour, amount in sorted((+stack).items()):  # a refund of an earlier estimate has no height
            title = f"{labels[place]} UTC, {legend[colour]}: {format_money(amount)}"
            bars.append(Bar(place, height, height + amount, title, f"series-{colour}"))
            height += amount
    up = Axis.up_to(max((bar.top for bar in bars), default=0) or 10**9, lambda nanos: format_money(round(nanos)), 1)
    return Chart("Spend over time", Axis.of_labels(labels, 5), up, bars=bars)
