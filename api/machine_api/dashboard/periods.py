"""Days, weeks, months and years of the calendar, in UTC as budgets count them."""

import calendar
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal, Self

Unit = Literal["day", "week", "month", "year"]

_TITLES: dict[Unit, str] = {"day": "%B %-d, %Y", "week": "Week of %B %-d, %Y", "month": "%B %Y", "year": "%Y"}
_STEP_LABELS: dict[Unit, str] = {"day": "%H:00", "week": "%a %-d", "month": "%b %-d", "year": "%b"}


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
