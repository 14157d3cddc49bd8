"""A judge picks the better of two suites' replies to each case. It sees every pair in both orders."""

from collections import Counter
from statistics import fmean
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from machine_core.grading.material import Parts, work_of
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.explain.explanation import SuiteRuns, paired
from machine_core.jobs.reading import JudgedShare, Readings, ReadingSpec, RunReading, StagedReading, reading_of
from machine_core.jobs.shared_steps import described
from machine_core.jobs.spec import Failure, JobFailed, Stages
from machine_core.jobs.suite import SuiteChecks
from machine_core.models.prompt import Model
from machine_core.records.base import Record
from machine_core.records.run import Run

_FIRST, _SECOND, _TIE = "first", "second", "tie"
_POINTS = {_FIRST: 1.0, _TIE: 0.5, _SECOND: 0.0}  # of the run that is shown first
_MOST_EXAMPLES = 3
_FORFEIT = "One of the runs crashed or gave no answer."

_TASK = """\
You compare two runs of an AI agent on the same task, and pick the better one.

The agent's purpose: {intent}
What makes a run better:
{standard}

The order of the runs means nothing, and a run is not better for being longer. Answer "tie" if neither is better."""


class PickBetter(ReadingSpec):
    """Each of `runs` is shown first, and the one `beside` it second."""

    kind: Literal["pick_better"] = "pick_better"
    wording: ClassVar[set[str]] = {"task"}

    task: str

    def read(self, model: Model, run: Run, scorecard: Scorecard | None, other: Run | None) -> RunReading:
        assert other
        first, second = _work(run), _work(other)
        if first == second or not (first and second):
            answer = _TIE if first == second else _FIRST if first else _SECOND
            return RunReading(run=run.id, answer=answer, is_foregone=True)
        parts = [] if run.expected is None else [("expected-answer", str(run.expected))]
        parts += [
            (f"{place}-run-{label}", text) for place, own in ((_FIRST, first), (_SECOND, second)) for label, text in own
        ]
        form = {"reason": "a sentence or two", "answer": [_FIRST, _SECOND, _TIE]}
        return reading_of(model, run, parts, self.task, form, lambda reply: None)


def _work(run: Run) -> Parts:
    """A run that crashed or gave nothing has none, and loses unasked, since a judge may well prefer silence."""
    if run.stop_reason == "loop_failed" or not (run.has_answer or run.file_changes or run.sandbox_changes):
        return []
    return work_of(run)


class JudgedPair(Record):
    case: str
    before: str = Field(description="A run.")
    after: str
    reason: str


class Preference(Record):
    before: str
    after: str
    model: str
    guidance: str = ""
    cases: int
    pairs: int
    wins: int = Field(description="Pairs in which the second suite's run came out ahead over both orders.")
    losses: int
    ties: int = Field(description="These include the pairs in which the judge went by the order.")
    unjudged: int = Field(description="Pairs that lack a verdict in one order or both.")
    win_rate: JudgedShare = Field(description="Of the second suite. A tie counts as half.")
    first_shown: JudgedShare | None = Field(description="How often the run shown first won. Half is no bias.")
    shortened: int = Field(description="Pairs that the judge saw without their middles.")
    won: list[JudgedPair]
    lost: list[JudgedPair]


class _Pair(NamedTuple):
    case: str
    before: str
    after: str


class _Verdicts(NamedTuple):
    pair: _Pair
    readings: tuple[RunReading | None, RunReading | None]  # with `after` shown first, and then shown second

    @property
    def of_first_shown(self) -> tuple[float, float] | None:
        """One order alone would carry the judge's bias into the rate, so a pair needs both."""
        one, other = (reading and _POINTS.get(reading.answer or "") for reading in self.readings)
        return (one, other) if isinstance(one, float) and isinstance(other, float) else None

    @property
    def points(self) -> float | None:
        return (shown[0] + 1 - shown[1]) / 2 if (shown := self.of_first_shown) else None

    @property
    def was_asked(self) -> bool:
        return not any(reading and reading.is_foregone for reading in self.readings)

    def example(self) -> JudgedPair:
        reason = next((one.reason for one in self.readings if one and one.answer != _TIE), "")
        return JudgedPair(**self.pair._asdict(), reason=reason if self.was_asked else _FORFEIT)


class PreferenceSpec(StagedReading):
    Result = Preference
    kind: Literal["preference"] = "preference"

    suites: list[SuiteRuns] = Field(min_length=2, max_length=2)
    guidance: str = Field("", max_length=4_000)
    checks: SuiteChecks | None = Field(None, description="Only `out` applies.")

    @property
    def cases(self) -> list[list[_Pair]]:
        """A case has as many pairs as the side with fewer runs of it has runs."""
        cases = paired(*(suite.trials for suite in self.suites))
        return [[_Pair(old.case, old.run, new.run) for old, new in zip(*sides, strict=False)] for sides in cases]

    def stages(self) -> Stages[Preference]:
        cases, about = self.cases, described(self.machine)
        task = _TASK.format(intent=about["intent"], standard=self.guidance or about["criteria"] or about["intent"])
        after_first = {pair.after: pair.before for pairs in cases for pair in pairs}
        orders = {
            "second suite first": after_first,
            "first suite first": {old: new for new, old in after_first.items()},
        }
        ended = yield {
            key: PickBetter(machine=self.machine, task=task, runs=list(beside), beside=beside)
            for key, beside in orders.items()
        }
        if failure := next((one for one in ended.values() if isinstance(one, Failure)), None):
            raise JobFailed(failure.reason)
        both: list[Readings] = list(ended.values())
        new, old = (one.by_run for one in both)
        judged = [[_Verdicts(pair, (new.get(pair.after), old.get(pair.before))) for pair in pairs] for pairs in cases]
        return self._tallied(judged, both[0].model)

    def _tallied(self, cases: list[list[_Verdicts]], model: str) -> Preference:
        pairs = [one for case in cases for one in case]
        won = [one for one in pairs if one.points is not None and one.points > 0.5]
        lost = [one for one in pairs if one.points is not None and one.points < 0.5]
        counts = Counter(one.points for one in pairs)
        asked = [[fmean(shown) for one in case if (shown := one.of_first_shown) and one.was_asked] for case in cases]
        return Preference(
            before=self.suites[0].job,
            after=self.suites[1].job,
            model=model,
            guidance=self.guidance,
            cases=len(cases),
            pairs=len(pairs),
            wins=len(won),
            losses=len(lost),
            ties=counts[0.5],
            unjudged=counts[None],
            win_rate=JudgedShare.of([one.points for one in case] for case in cases),
            first_shown=JudgedShare.of(filter(None, asked)) if any(asked) else None,
            shortened=sum(any(reading and reading.is_shortened for reading in one.readings) for one in pairs),
            won=_examples(won),
            lost=_examples(lost),
        )


def _examples(pairs: list[_Verdicts]) -> list[JudgedPair]:
    one_of_each_case = list({one.pair.case: one for one in pairs}.values())
    return [one.example() for one in one_of_each_case[:_MOST_EXAMPLES]]
