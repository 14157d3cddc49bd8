"""An explanation groups a suite's failed runs by cause, and says which causes grew since another suite."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import not_
from typing import NamedTuple

from pydantic import Field

from machine_core.jobs.diff import Difference
from machine_core.jobs.failures import FailureGroup, Failures, QuotedRun
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.text import excerpt
from machine_core.stats.paired import Pair

_MOST_EXAMPLES = _MOST_NAMED = 3
_MOST_COMPARED = 10  # Each further test of a cause raises the bar for all of them.


class Trial(NamedTuple):
    run: str
    case: str
    passed: bool | None  # None if it has no score
    original: str  # the run itself, unless --reuse made it a copy of another
    graded_in: str


class SuiteRuns(Record):
    """These are a suite's finished runs, in the order of its cases and trials."""

    job: str
    trials: list[Trial]
    unscaled: list[str] = Field(default_factory=list, description="Scores of no known range.")

    @property
    def graded(self) -> list[Trial]:
        return [one for one in self.trials if one.passed is not None]

    @property
    def failed(self) -> list[Trial]:
        return [one for one in self.trials if one.passed is False]


class Diagnosis(NamedTuple):
    causes: tuple[str, ...]  # There are several if the run failed several criteria.
    quote: str

    @property
    def cause(self) -> str:
        return " + ".join(self.causes[:_MOST_NAMED]) + " + more" * bool(self.causes[_MOST_NAMED:])


class CauseChange(Record):
    cause: str
    before: int = Field(description="Runs that have it, alone or with others.")
    after: int
    rate: Difference | None = Field(description="Of all runs, on the cases that both have. p is corrected.")


class Explanation(Failures):
    suite: str
    graded: int
    model: str | None = Field(None, description="The one that read the runs, if any did.")
    before: "Explanation | None" = Field(None, description="The suite that this one is compared with.")
    changes: list[CauseChange] = Field(default_factory=list, description="Of the largest causes. Growth comes first.")
    members: dict[str, list[str]] = Field(
        default_factory=dict, exclude_if=not_, description="The runs of each group, by its cause."
    )

    def without_members(self) -> "Explanation":
        return self.model_copy(update={"members": {}, "before": self.before and self.before.without_members()})


def explained(suites: Sequence[SuiteRuns], findings: Mapping[str, Diagnosis], model: str | None = None) -> Explanation:
    """`findings` has one for each failed run. Of two suites, the second is compared with the first."""

    def of(suite: SuiteRuns) -> Explanation:
        groups, members = grouped(suite.failed, findings)
        counts = {"failed": len(suite.failed), "graded": len(suite.graded)}
        return Explanation(suite=suite.job, model=model, groups=groups, members=members, **counts)

    *earlier, latest = map(of, suites)
    if not earlier:
        return latest
    return latest.model_copy(update={"before": earlier[0], "changes": _changes(suites, findings)})


def grouped(
    trials: Sequence[Trial], findings: Mapping[str, Diagnosis]
) -> tuple[list[FailureGroup], dict[str, list[str]]]:
    """Give the groups, the largest first, and the runs of each."""
    by_cause = defaultdict[str, list[Trial]](list)
    for one in trials:
        by_cause[findings[one.run].cause].append(one)
    ordered = sorted(by_cause.items(), key=lambda group: (-len(group[1]), group[0]))

    def examples(own: list[Trial]) -> list[QuotedRun]:
        first_of_each_case = list({one.case: one for one in reversed(own)}.values())[::-1]
        shown = first_of_each_case[:_MOST_EXAMPLES]
        return [QuotedRun(run=one.run, case=one.case, quote=findings[one.run].quote) for one in shown]

    groups = [
        FailureGroup(cause=cause, runs=len(own), share=len(own) / len(trials), examples=examples(own))
        for cause, own in ordered
    ]
    return groups, {cause: [one.run for one in own] for cause, own in ordered}


def _changes(suites: Sequence[SuiteRuns], findings: Mapping[str, Diagnosis]) -> list[CauseChange]:
    """A run counts for each of its causes. Otherwise, curing one of two would make the other seem to grow."""
    before, after = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for runs, suite in zip((before, after), suites, strict=True):
        for one in suite.failed:
            for cause in findings[one.run].causes:
                runs[cause].append(one.run)
    sizes = Counter({cause: len(before[cause]) + len(after[cause]) for cause in {**before, **after}})
    causes = [cause for cause, _ in sizes.most_common(_MOST_COMPARED)]
    cases = paired(suites[0].graded, suites[1].graded)

    def change(cause: str) -> CauseChange:
        old, new = before[cause], after[cause]
        rate = rate_difference(cases, {*old, *new}, len(causes))
        return CauseChange(cause=cause, before=len(old), after=len(new), rate=rate)

    return sorted(map(change, causes), key=lambda one: -one.rate.difference if one.rate else 0)


def by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    cases = defaultdict[str, list[Trial]](list)
    for one in trials:
        cases[one.case].append(one)
    return cases


PairedCases = list[tuple[list[Trial], list[Trial]]]


def paired(before: Sequence[Trial], after: Sequence[Trial]) -> PairedCases:
    """Give each case's runs on both sides. A run that both hold stays on the first, as it cannot differ from itself."""
    held = {one.original for one in before}
    old, new = by_case(before), by_case(one for one in after if one.original not in held)
    return [(old[case], runs) for case, runs in new.items() if case in old]


def rate_difference(cases: PairedCases, counted: set[str], comparisons: int = 1) -> Difference | None:
    """Test whether a larger share of the second side's runs is among the `counted` ones."""
    pairs = [Pair(*(tuple(float(one.run in counted) for one in side) for side in sides)) for sides in cases]
    return Difference.of(pairs, comparisons) if pairs else None


def chosen_cause(causes: Sequence[str], typed: str) -> str:
    """A group is named by its cause, by its number, or by words that no other group's cause has."""
    if typed in causes:
        return typed
    if typed.isdecimal() and len(typed) < 10 and 1 <= int(typed) <= len(causes):
        return causes[int(typed) - 1]
    found = [] if typed.isdecimal() else [cause for cause in causes if typed.casefold() in cause.casefold()]
    if len(found) > 1:
        raise MachineError(f"{len(found):,} causes have the words {excerpt(typed)!r}. Give the number of one.")
    if not found:
        raise NotFound(f"There is no cause {excerpt(typed)!r} among {len(causes):,}. `machine explain` numbers them.")
    return found[0]
