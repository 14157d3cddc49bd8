"""This page shows where the money went, by periods of the calendar in UTC, as budgets count them."""

import calendar
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from operator import attrgetter
from typing import Annotated, Literal, Self, get_args

from fastapi import APIRouter, Query, Response

from machine_api.dashboard.charts import Axis, Bar, Chart
from machine_api.dashboard.site import Visiting
from machine_api.service.records import Cursor
from machine_api.service.team_records import HOUR, Heading
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money

Unit = Literal["day", "week", "month", "year"]

_TITLES: dict[Unit, str] = {"day": "%B %-d, %Y", "week": "Week of %B %-d, %Y", "month": "%B %Y", "year": "%Y"}
_STEP_LABELS: dict[Unit, str] = {"day": "%H:00", "week": "%a %-d", "month": "%b %-d", "year": "%b"}

router = APIRouter()

Dimension = Literal["model", "member", "purpose", "machine"]
Day = Annotated[date | None, Query(ge=date(1971, 1, 1), le=date(9000, 1, 1))]

_COLOURS = 5  # the smaller spenders share one more
_ENTRIES = 15


@dataclass(frozen=True)
class Period:
    unit: Unit
    steps: list[datetime]  # when each of its hours, days or months starts
    end: datetime

    @classmethod
    def around(cls, day: date, unit: Unit) -> Self:
        start = datetime(day.year, day.month, day.day, tzinfo=UTC)
        if unit == "year":
            months = [start.replace(month=month, day=1) for month in range(1, 13)]
            return cls(unit, months, months[0].replace(year=day.year + 1))
        if unit == "day":
            step, count = timedelta(hours=1), 24
        elif unit == "week":
            start, step, count = start - timedelta(day.weekday()), timedelta(1), 7
        else:
            start, step, count = start.replace(day=1), timedelta(1), calendar.monthrange(day.year, day.month)[1]
        return cls(unit, [start + n * step for n in range(count)], start + count * step)

    @property
    def span(self) -> tuple[float, float]:
        return self.steps[0].timestamp(), self.end.timestamp()

    @property
    def title(self) -> str:
        return self.steps[0].strftime(_TITLES[self.unit])

    @property
    def labels(self) -> list[str]:
        return [step.strftime(_STEP_LABELS[self.unit]) for step in self.steps]

    @property
    def day_before(self) -> date:
        return self.steps[0].date() - timedelta(1)

    @property
    def day_after(self) -> date | None:
        """This is None if that day has not come yet."""
        return self.end.date() if self.end <= datetime.now(UTC) else None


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
    chosen, period = period, period or ("all" if job else "month")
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

    def is_asked_for(heading: Heading) -> bool:
        return start <= heading.hour * HOUR < end and member in ("", heading.member) and model in ("", heading.model)

    sums = known.where(is_asked_for)
    totals = {dimension: sums.by(attrgetter(dimension)) for dimension in get_args(Dimension)}
    names = [one.name for one in totals[by]]
    legend = [*names[:_COLOURS], *(["others"] if names[_COLOURS:] else [])]
    return visit.page(
        "ledger.html",
        periods=(*get_args(Unit), "all"),
        period=period,
        shown=shown,
        kept={"period": chosen, "on": on, "by": by},
        by=by,
        asked={"member": member, "model": model, "job": job},
        members=sorted({member, *(heading.member for heading in known.spent)} - {""}),
        models=sorted({model, *(heading.model for heading in known.spent)} - {""}),
        is_empty=not (known.spent or job),
        total=sums.total,
        whole_job=known.total if job and shown else None,
        totals=totals,
        legend=legend,
        chart=shown and _chart(_stacks(sums.spent, shown, by, names), shown.labels, legend),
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
