"""Where did the money go?"""

from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import UTC, date, datetime
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response

from machine_api.dashboard.charts import Axis, Bar, Chart
from machine_api.dashboard.periods import Period, Unit
from machine_api.dashboard.site import Visiting
from machine_api.service.records import HOUR, Cursor, Heading
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money

router = APIRouter()

Dimension = Literal["model", "member", "purpose", "machine"]
Day = Annotated[date | None, Query(ge=date(1971, 1, 1), le=date(9000, 1, 1))]

_COLOURS = 5  # the smaller spenders share one more
_ENTRIES = 15


@router.get("/ledger")
def ledger(
    visit: Visiting,
    period: Unit | Literal["all", ""] = "",
    on: Day = None,
    by: Dimension = "model",
    member: str = "",
    model: str = "",
    job: str = "",
    before: Cursor | None = None,
) -> Response:
    period = period or ("all" if job else "month")
    shown = None if period == "all" else Period.around(on or datetime.now(UTC).date(), period)
    start, end = shown.span if shown else (0, 2**62)
    everything = visit.site.tally.sums()
    with visit.read() as store:
        job = job.strip() and store.job_or_session(job.strip())
        known = store.job_sums(job) if job else everything
        during = shown.span if shown else None
        entries = store.ledger_entries(
            member=member, model=model, job=job, during=during, before=before, limit=_ENTRIES
        )
        jobs = {one for one in {job, *(entry.job for entry in entries.items)} if one and not store.is_session(one)}
    sums = {
        heading: amount
        for heading, amount in known.items()
        if start <= heading.hour * HOUR < end and member in ("", heading.member) and model in ("", heading.model)
    }
    totals = {dimension: _totals(sums, dimension) for dimension in get_args(Dimension)}
    names = [name for name, _ in totals[by]]
    legend = [*names[:_COLOURS], *(["others"] if names[_COLOURS:] else [])]
    return visit.page(
        "ledger.html",
        periods=(*get_args(Unit), "all"),
        period=period,
        shown=shown,
        on=on,
        by=by,
        asked={"member": member, "model": model, "job": job},
        members=sorted({member, *(heading.member for heading in known)} - {""}),
        models=sorted({model, *(heading.model for heading in known)} - {""}),
        is_empty=not (known or job),
        spent=sum(sums.values()),
        totals=totals,
        legend=legend,
        chart=shown and _chart(_stacks(sums, shown, by, names), shown.labels, legend),
        budgets=visit.service.ledger.budgets(limit=MAX_PAGE).items,
        entries=entries,
        jobs=jobs,
        before=before,
    )


def _stacks(sums: dict[Heading, int], period: Period, by: Dimension, names: list[str]) -> dict[int, Counter[int]]:
    """Sum the money by step of the period, and then by colour."""
    colours = {name: min(rank, _COLOURS) for rank, name in enumerate(names)}
    starts = [step.timestamp() for step in period.steps]
    stacks: dict[int, Counter[int]] = defaultdict(Counter)
    for heading, amount in sums.items():
        stacks[bisect_right(starts, heading.hour * HOUR) - 1][colours[getattr(heading, by)]] += amount
    return stacks


def _totals(sums: dict[Heading, int], dimension: str) -> list[tuple[str, int]]:
    totals: Counter[str] = Counter()
    for heading, amount in sums.items():
        totals[getattr(heading, dimension)] += amount
    return totals.most_common()


def _chart(stacks: dict[int, Counter[int]], labels: list[str], legend: list[str]) -> Chart:
    bars = []
    for place, stack in stacks.items():
        height = 0
        for colour, amount in sorted((+stack).items()):
            title = f"{labels[place]} UTC, {legend[colour]}: {format_money(amount)}"
            bars.append(Bar(place, height, height + amount, title, f"series-{colour}"))
            height += amount
    up = Axis.up_to(max((bar.top for bar in bars), default=0) or 10**9, lambda nanos: format_money(round(nanos)), 1)
    return Chart("Spend over time", Axis.of_labels(labels, 7 if len(labels) <= 12 else 5), up, bars=bars)
