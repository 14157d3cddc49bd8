"""These are the ways in which a job may cost less than running every trial at the listed price."""

from collections import Counter
from collections.abc import Mapping
from operator import not_
from typing import Literal, Self

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.money import Nanos, format_money
from machine_core.records.text import plural

Tier = Literal["flex", "batch"]

# What reuse saves is what those runs cost then. What an early stop saves is an estimate, from the runs that were made.
Saving = Literal["reuse", "precision", "race", Tier]


class ReusePlan(Record):
    """A job that takes another's runs is given this before it spends anything."""

    job: str = Field(description="Whose runs it takes.")
    reused: int = Field(0, description="Runs that had ended.")
    unfinished: int = Field(0, description="Runs that had not, and go on from their last step.")
    to_judge: int = Field(0, description="Those of the reused runs on which a judge has yet to give a verdict.")
    saved: Nanos = 0
    not_reused: dict[str, int] = Field(default_factory=dict, description="The other trials, counted by the reason.")
    unmapped_names: dict[str, str] = Field(
        default_factory=dict, exclude_if=not_, description="The name by which those runs' agents asked for their model."
    )
    suites: dict[str, "ReusePlan"] = Field(
        default_factory=dict, exclude_if=not_, description="Of a matrix or a family: each suite's part, by its key."
    )

    @classmethod
    def of_suites(cls, job: str, suites: Mapping[str, "ReusePlan"]) -> Self:
        parts, counts = suites.values(), ("reused", "unfinished", "to_judge", "saved")
        return cls(
            job=job,
            **{name: sum(getattr(part, name) for part in parts) for name in counts},
            not_reused=dict(sum((Counter(part.not_reused) for part in parts), Counter[str]())),
            suites=dict(suites),
        )

    @property
    def taken(self) -> int:
        return self.reused + self.unfinished

    @property
    def makes_no_call(self) -> bool:
        return not (self.not_reused or self.unfinished or self.to_judge)

    @property
    def hint(self) -> str:
        there = f"{self.taken:,} of these runs {'is' if self.taken == 1 else 'are'} in job {self.job} already"
        return f"{there}: --reuse {self.job} would save about {format_money(self.saved)}."

    @property
    def notice(self) -> str:
        saving = f", which saves about {format_money(self.saved)}" if self.saved else ""
        lines = [f"Reusing {plural(self.taken, 'run')} of job {self.job}{saving}."]
        if self.unfinished:
            lines.append(f"{self.unfinished:,} of them had not ended, and will go on from the last step.")
        if self.to_judge:
            lines.append(f"{self.to_judge:,} of them will be judged again, by this job's judges.")
        lines += [f"Not reusing {count:,}: {reason}." for reason, count in Counter(self.not_reused).most_common()]
        return "\n".join(lines)
