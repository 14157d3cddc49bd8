"""A diff pairs two suites that have already run, case by case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from operator import not_
from statistics import fmean
from typing import Self

from pydantic import Field

from machine_core.jobs.report import CaseResult, Regraded
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_core.records.text import plural
from machine_core.stats.correction import CorrectedDifference, LabelSample, corrected_difference
from machine_core.stats.paired import Pair, Paired

ALPHA = 0.05

_HASHED = ("snapshot", "instructions", "tools", "rubric", "cases")


class ReusedTrial(Record):
    place: int = Field(description="Among its case's scores.")
    job: str = Field(description="The job that made the run.")
    run: str


class CaseOutcome(Record):
    input: str = Field("", description="Its beginning.")
    scores: list[float] = Field(min_length=1, description="Of its graded trials.")
    passed: int
    criteria: dict[str, list[float]] = Field(default_factory=dict, description="Those trials' scores on each.")
    reused: list[ReusedTrial] | None = Field(None, exclude_if=not_)

    def without(self, places: Set[int]) -> "CaseOutcome | None":
        def rest(scores: list[float]) -> list[float]:
            return [score for place, score in enumerate(scores) if place not in places]

        if not (scores := rest(self.scores)):
            return None
        criteria = {name: rest(own) for name, own in self.criteria.items() if len(own) == len(self.scores)}
        return CaseOutcome(input=self.input, scores=scores, passed=scores.count(1), criteria=criteria)

    def on(self, criterion: str) -> "CaseOutcome":
        scores = self.criteria[criterion]
        return CaseOutcome(input=self.input, scores=scores, passed=scores.count(1))


class SuiteOutcome(Record):
    """This holds as much of a suite as a diff reads."""

    name: str = Field("", description="Its job's id, or its file's name.")
    job: str | None = Field(None, description="The suite, which a file names too.")
    setup: dict[str, str] = Field(default_factory=dict, description="What it was run with.")
    names: dict[str, str] = Field(default_factory=dict, description="What to call the settings that are hashes.")
    regraded: Regraded | None = None
    cases: dict[str, CaseOutcome]
    samples: dict[str, LabelSample] = Field(default_factory=dict, exclude_if=not_, description="By criterion.")

    @property
    def failed(self) -> set[str]:
        return {id for id, case in self.cases.items() if case.passed < len(case.scores)}

    @property
    def originals(self) -> set[str]:
        return {one.run for case in self.cases.values() for one in case.reused or ()}

    def apart_from(self, job: str | None, originals: Set[str]) -> tuple[Self, int]:
        """Leave out, and count, what it reused of that job's runs or of these."""
        cases, count = dict[str, CaseOutcome](), 0
        for id, case in self.cases.items():
            places = {one.place for one in case.reused or () if one.job == job or one.run in originals}
            count += len(places)
            if rest := case.without(places) if places else case:
                cases[id] = rest
        return self.model_copy(update={"cases": cases}), count

    @classmethod
    def of(
        cls,
        results: Iterable[CaseResult],
        name: str = "",
        setup: Mapping[str, str] | None = None,
        job: str | None = None,
    ) -> Self:
        graded = (case for case in results if case.scores)
        cases = {
            case.id: CaseOutcome(
                input=case.input, scores=case.scores, passed=case.passed, criteria=case.criteria, reused=case.reused
            )
            for case in graded
        }
        return cls(name=name, job=job, setup=dict(setup or {}), cases=cases)


class Difference(Record):
    """This is the second less the first, over the cases that both graded."""

    cases: int
    before: float
    after: float
    difference: float
    stderr: float | None
    p_value: float = Field(description="Two-sided.")
    is_significant: bool = Field(description="At 5%.")

    @classmethod
    def of(cls, pairs: Sequence[Pair], comparisons: int) -> Self:
        """The p-value has Bonferroni's correction for the number of `comparisons`."""
        paired = Paired(pairs)
        p_value = min(1.0, 2 * comparisons * paired.p_value)
        return cls(
            cases=len(pairs),
            before=paired.live_mean,
            after=paired.candidate_mean,
            difference=paired.difference,
            stderr=paired.stderr,
            p_value=p_value,
            is_significant=p_value <= ALPHA,
        )

    @property
    def has_dropped(self) -> bool:
        return self.is_significant and self.difference < 0


class ChangedCase(Record):
    id: str
    criterion: str | None = Field(None, description="The one that these outcomes are on. Null for the whole score.")
    before: CaseOutcome
    after: CaseOutcome

    @property
    def is_regression(self) -> bool:
        return self.before.passed == len(self.before.scores) and not self.after.passed

    @property
    def is_fix(self) -> bool:
        return self.after.passed == len(self.after.scores) and not self.before.passed

    @property
    def change(self) -> float:
        return fmean(self.after.scores) - fmean(self.before.scores)

    def by_criterion(self) -> list["ChangedCase"]:
        return [
            ChangedCase(id=self.id, criterion=name, before=self.before.on(name), after=self.after.on(name))
            for name, scores in self.before.criteria.items()
            if self.after.criteria.get(name, scores) != scores
        ]


class Diff(Record):
    before: str
    after: str
    score: Difference | None = Field(description="Null if no case was graded in both.")
    criteria: dict[str, Difference] = Field(default_factory=dict, description="p is corrected for their number.")
    corrected: dict[str, CorrectedDifference] = Field(
        default_factory=dict, description="By people's labels, on each criterion where both sides have some."
    )
    regressions: list[ChangedCase] = Field(description="A case met a criterion in every trial before, and none after.")
    fixes: list[ChangedCase] = Field(description="A case met a criterion in no trial before, and every one after.")
    other_changes: list[ChangedCase] = Field(description="The other cases whose mean moved, the largest fall first.")
    only_before: int
    only_after: int
    setup: dict[str, tuple[str | None, str | None]] = Field(description="What else differs.")
    differs: dict[str, tuple[str, str]] = Field(default_factory=dict, description="The same, in words.")
    regraded: dict[str, Regraded] = Field(default_factory=dict, description="Of `before` or `after`, if it has been.")
    shared_runs: int = Field(0, description="Both suites hold so many, since one of them reused those.")
    compares_graders: bool = Field(False, description="They graded those runs otherwise, so both keep them.")

    @property
    def changes(self) -> list[tuple[str, ChangedCase]]:
        """List every case that changed, with the kind of its change. Regressions come first."""
        kinds = {"regression": self.regressions, "fix": self.fixes, "moved": self.other_changes}
        return [(kind, case) for kind, cases in kinds.items() for case in cases]

    @property
    def figures(self) -> list[tuple[str, Difference]]:
        """List the score and each criterion. A lone criterion is the score."""
        criteria = self.criteria.items() if len(self.criteria) > 1 else ()
        return [("Overall score", self.score), *criteria] if self.score else []

    @property
    def sharing(self) -> str | None:
        if not self.shared_runs:
            return None
        shared = f"The two suites share {plural(self.shared_runs, 'run')} through --reuse"
        if self.compares_graders:
            return f"{shared}. On those, this compares only the graders."
        if self.score:
            return f"{shared}. Those count on one side only, since a run cannot differ from itself."
        return f"{shared}, and no case has another run to compare. To measure a change, leave out --reuse."

    @property
    def drops(self) -> list[str]:
        """Name each figure that fell by more than chance explains."""
        figures = {"The score": self.score}
        if len(self.criteria) > 1 or not (self.score and self.score.has_dropped):  # A lone criterion is the score.
            figures |= {f"The criterion {name}": change for name, change in self.criteria.items()}
        return [
            f"{name} fell from {one.before:.3f} to {one.after:.3f}, by more than chance (p = {one.p_value:.2g})."
            for name, one in figures.items()
            if one and one.has_dropped
        ]

    def shortfalls(self, max_regressions: int) -> list[str]:
        """Give the reasons, if any, for which a build should fail."""
        count = len(self.regressions)
        too_many = f"It has {plural(count, 'regression')} from the baseline, more than {max_regressions}."
        return [*self.drops, *([too_many] if count > max_regressions else [])]


def difference(before: SuiteOutcome, after: SuiteOutcome, comparisons: int = 1) -> Difference | None:
    shared = sorted(before.cases.keys() & after.cases.keys())
    pairs = [Pair(tuple(before.cases[id].scores), tuple(after.cases[id].scores)) for id in shared]
    return Difference.of(pairs, comparisons) if pairs else None


def diff(before: SuiteOutcome, after: SuiteOutcome) -> Diff:
    """A run that stood on both sides would pull the difference and its error towards zero."""
    own_after, copied = after.apart_from(before.job, before.originals)
    own_before, copied_back = before.apart_from(after.job, set())
    whole = _diff(before, after)
    if not (shared_runs := copied + copied_back):
        return whole.model_copy(update={"corrected": _corrected(before, after, before.cases.keys())})
    compares_graders = any(before.setup.get(name) != after.setup.get(name) for name in ("judges", "rubric"))
    changes = whole if compares_graders else _diff(own_before, own_after)
    sharing = {"shared_runs": shared_runs, "compares_graders": compares_graders}
    unshared = {id for id in before.cases if _is_intact(id, before, own_before) and _is_intact(id, after, own_after)}
    changes = changes.model_copy(update={"corrected": _corrected(before, after, unshared)})
    return changes.model_copy(update=sharing | whole.model_dump(include={"only_before", "only_after"}))


def _is_intact(case: str, whole: SuiteOutcome, own: SuiteOutcome) -> bool:
    return whole.cases.get(case) is own.cases.get(case)


def _corrected(before: SuiteOutcome, after: SuiteOutcome, cases: Set[str]) -> dict[str, CorrectedDifference]:
    both = ((name, sample, after.samples[name]) for name, sample in before.samples.items() if name in after.samples)
    found = {name: corrected_difference(first.among(cases), second) for name, first, second in both}
    return {name: one for name, one in found.items() if one}


def _diff(before: SuiteOutcome, after: SuiteOutcome) -> Diff:
    shared = [
        ChangedCase(id=id, before=before.cases[id], after=now) for id, now in after.cases.items() if id in before.cases
    ]
    regressions, fixes, others = [], [], []
    for case in shared:
        parts = case.by_criterion()
        # A case also breaks when each trial fails another criterion, or one that the baseline did not have.
        broken = [part for part in parts if part.is_regression] or [case] * case.is_regression
        mended = [part for part in parts if part.is_fix] or [case] * case.is_fix
        regressions += broken
        fixes += mended
        if not (broken or mended) and abs(case.change) > 1e-9:
            others.append(case)
    settings = {name: (before.setup.get(name), after.setup.get(name)) for name in before.setup | after.setup}
    setup = {name: values for name, values in settings.items() if _differs(name, *values) and before.setup}
    return Diff(
        before=before.name,
        after=after.name,
        score=difference(before, after),
        criteria=_criteria_differences(shared),
        regressions=regressions,
        fixes=fixes,
        other_changes=sorted(others, key=lambda case: case.change),
        only_before=len(before.cases) - len(shared),
        only_after=len(after.cases) - len(shared),
        setup=setup,
        differs=_in_words(setup, before.names, after.names),
        regraded={side: one.regraded for side, one in {"before": before, "after": after}.items() if one.regraded},
    )


def _in_words(
    setup: Mapping[str, tuple[str | None, str | None]], before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """A hash tells a person nothing. Where no names tell the two apart, this says only that the setting changed."""
    words = {}
    for name, (old, new) in setup.items():
        if name not in _HASHED:
            words[name] = old or "–", new or "–"
        elif name in before and name in after and before[name] != after[name]:
            words["files" if name == "snapshot" else name] = before[name], after[name]
        elif name != "snapshot" or setup.keys().isdisjoint(("instructions", "tools", "rubric")):
            words["files" if name == "snapshot" else name] = before.get(name, "as they were"), "changed"
    return words


def _criteria_differences(cases: Sequence[ChangedCase]) -> dict[str, Difference]:
    pairs = defaultdict[str, list[Pair]](list)
    for case in cases:
        for name, scores in case.before.criteria.items():
            if name in case.after.criteria:
                pairs[name].append(Pair(tuple(scores), tuple(case.after.criteria[name])))
    return {name: Difference.of(pairs[name], comparisons=len(pairs)) for name in pairs}


def _differs(setting: str, old: str | None, new: str | None) -> bool:
    """An earlier release's baseline names its models without their providers."""
    if setting in ("model", "judges") and old and new and old.count(", ") == new.count(", "):
        return not all(map(is_same_model, old.split(", "), new.split(", ")))
    return old != new
