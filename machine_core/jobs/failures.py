"""These records hold a suite's failed runs in groups, one for each cause."""

from pydantic import Field

from machine_core.records.base import Record


class QuotedRun(Record):
    run: str
    case: str
    quote: str = Field(description="What a grader said of the run, or the words of the run that a model pointed to.")


class FailureGroup(Record):
    cause: str
    runs: int
    share: float = Field(description="Of the failed runs.")
    examples: list[QuotedRun]


class Failures(Record):
    """Each run that was graded and did not pass is in one group. The largest group comes first."""

    failed: int
    groups: list[FailureGroup]

    def largest(self, count: int) -> "Failures":
        return Failures(failed=self.failed, groups=self.groups[:count])
