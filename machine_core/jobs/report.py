"""A report says what a suite's runs add up to."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean, median
from typing import Literal, NamedTuple

from pydantic import Field, SkipValidation

from machine_core.agents.harnesses import is_program, recorded_model
from machine_core.jobs.symptoms import EXPLANATIONS, Symptom
from machine_core.records.base import Record
from machine_core.records.money import Amount
from machine_core.records.text import plural
from machine_core.records.usage import Usage, total_usage
from machine_core.stats.summary import Passes, estimate, pass_all_k, pass_at_k, rate_interval

# `errored`: a provider's fault left it unfinished. `ungraded`: finished, but without a whole scorecard.
RunStatus = Literal["graded", "ungraded", "errored", "paused", "running"]

_MOST_CAUSES = 20
_MOST_EXAMPLES = 3
_SHOWN_KS = (1, 2, 3, 5, 10, 20, 50, 100)

# Scores repeat, and an object for each would be a third of a large report's memory.
shared_float = lru_cache(maxsize=1024)(float)


class UnreadableReply(Record):
    """A grader found no answer in this reply."""

    run: str
    ending: str = Field(description="The last words of the reply, where its answer should have been.")
    share: float = Field(description="How much of the run's score those graders decide.")


class RunSummary(Record):
    """A summary holds a run without its trajectory."""

    id: str
    job: str | None = None
    member: str = ""
    project: str = ""
    machine: str = ""
    version: str = ""
    snapshot: str = ""
    harness: str = ""
    model: str = ""
    case_id: str | None = None
    trial: int = 1
    held_out: bool = False
    started_at: float = 0
    status: RunStatus
    stop_reason: str | None = None
    error: str | None = None
    score: float | None = None
    passed: bool | None = None
    scores: dict[str, float] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    judge_usage: Usage = Field(default_factory=Usage)
    cost: Amount = Field(0, description="Of the agent's calls, in nanodollars.")
    judge_cost: Amount = 0
    unpriced: bool = Field(False, description="The cost of some of the agent's calls is unknown.")
    judge_unpriced: bool = False
    model_seconds: float = 0
    tool_seconds: float = 0
    judge_seconds: float = 0
    symptoms: list[Symptom] = Field(default_factory=list)
    unreadable: UnreadableReply | None = None
    is_forfeit: bool = Field(False, description="It crashed or gave no answer, so it scored 0 with no grader asked.")
    exceptions: dict[str, int] = Field(default_factory=dict, description="Of its tools and its loop, by cause.")
    input: str = Field("", description="Its beginning.")
    output: str = Field("", description="Its beginning.")


@dataclass(slots=True)  # a report may hold 500,000, and a record takes twice the memory
class CaseResult:
    """This holds one case's graded trials. Each list is in trial order."""

    id: str
    input: str
    # Validating these lists, which only we write, would copy the bulk of a large report.
    scores: SkipValidation[list[float]] = field(default_factory=list)
    passed: int = 0
    criteria: SkipValidation[dict[str, list[float]]] = field(default_factory=dict)
    cost: int = 0  # the agent's, over all these trials
    seconds: float = field(default=0.0, compare=False)

    def add(self, run: RunSummary) -> None:
        if run.score is not None:
            self.cost += run.cost
            self.seconds += run.model_seconds + run.tool_seconds
            self.add_trial(run.score, bool(run.passed), run.scores)

    def add_trial(self, score: float, passed: bool, criteria: Mapping[str, float]) -> None:
        self.scores.append(shared_float(score))
        self.passed += passed
        for name, value in criteria.items():
            self.criteria.setdefault(name, []).append(shared_float(value))

    @property
    def mean(self) -> float | None:
        return fmean(self.scores) if self.scores else None


class CaseFigures(NamedTuple):
    id: str
    mean: float
    pass_rate: float


class Slice(Record):
    value: str
    cases: int
    mean: float
    stderr: float | None
    pass_rate: float


class Slices(Record):
    by: str
    slices: list[Slice]

    @classmethod
    def of(cls, by: str, values: Mapping[str, str], cases: Iterable[CaseFigures]) -> "Slices":
        """`values` gives each case's, by its id."""
        groups = defaultdict[str, list[CaseFigures]](list)
        for case in cases:
            groups[values[case.id]].append(case)

        def of(value: str, cases: list[CaseFigures]) -> Slice:
            mean, stderr = estimate([case.mean for case in cases])
            pass_rate = fmean(case.pass_rate for case in cases)
            return Slice(value=value, cases=len(cases), mean=mean, stderr=stderr, pass_rate=pass_rate)

        return cls(by=by, slices=[of(value, groups[value]) for value in sorted(groups)])


class RunGroup(Record):
    """These are the figures of the runs that one snapshot of a machine made on one model."""

    version: str
    snapshot: str
    model: str
    cases: int
    mean: float
    stderr: float | None

    @property
    def title(self) -> str:
        return f"{self.version} (snapshot {self.snapshot[:12]}) on {self.model}".strip()


class Report(Record):
    """Figures are over graded runs only, and weigh every case alike. They are None when nothing was graded."""

    machine: str
    version: str = ""
    harness: str = ""
    model: str = ""
    judges: list[str] = Field(default_factory=list)
    unpriced: list[str] = Field(default_factory=list, description="Models whose cost is unknown.")
    trials: int
    planned: int
    graded: int = 0
    errors: int = Field(0, description="Trials that errored, or whose run could not be graded.")
    graded_cases: int = 0
    passed: int = 0
    mean: float | None = None
    stderr: float | None = None
    pass_rate: float | None = None
    pass_rate_interval: tuple[float, float] | None = None
    pass_at_k: dict[int, float] = Field(default_factory=dict, description="Up to the fewest trials graded of a case.")
    pass_all_k: dict[int, float] = Field(default_factory=dict)
    criteria: dict[str, float] = Field(default_factory=dict)
    criteria_stderr: dict[str, float | None] = Field(default_factory=dict)
    criteria_cases: dict[str, int] = Field(default_factory=dict, description="How many cases each applied to.")
    unreadable: int = Field(0, description="Replies in which a grader found no answer. Each scored 0 there.")
    unreadable_examples: list[UnreadableReply] = Field(default_factory=list)
    mean_at_most: float | None = Field(None, description="The mean if every unreadable reply were right.")
    stop_reasons: dict[str, int] = Field(default_factory=dict)
    error_causes: dict[str, int] = Field(default_factory=dict)
    symptoms: dict[Symptom, int] = Field(default_factory=dict, description="How many runs show each.")
    exceptions: dict[str, int] = Field(default_factory=dict, description="Of tools and loops, by cause.")
    usage: Usage = Field(default_factory=Usage)
    judge_usage: Usage = Field(default_factory=Usage)
    agent_cost: int = 0
    judge_cost: int = 0
    model_seconds: float = 0
    latency_median: float | None = Field(None, description="Of finished runs: seconds of the model and the tools.")
    latency_p95: float | None = None
    by_model: dict[str, float] = Field(default_factory=dict, description="Each one's mean, if there are several.")
    groups: list[RunGroup] = Field(default_factory=list, description="If the runs are of several snapshots or models.")
    cases: list[CaseResult] = Field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.graded == self.planned

    @property
    def warnings(self) -> list[str]:
        """List what to know before trusting the figures."""
        symptoms = [f"{plural(count, 'run')} {EXPLANATIONS[symptom]}" for symptom, count in self.symptoms.items()]
        exceptions = [f"{count:,} × {cause}" for cause, count in self.exceptions.items()]
        unused = [
            f"{name} applies to none of these cases, so the figures say nothing about it."
            for name, cases in self.criteria_cases.items()
            if self.graded and not cases
        ]
        return [*unused, *self._unreadable_lines(), *symptoms, *exceptions]

    def coverage(self, criterion: str) -> str:
        """Say how many cases a criterion's mean is over, if that is not all of them."""
        cases = self.criteria_cases.get(criterion)
        return f"(on {plural(cases, 'case')})" if cases and cases < self.graded_cases else ""

    def _unreadable_lines(self) -> list[str]:
        if not self.unreadable:
            return []
        return [
            f"{plural(self.unreadable, 'run')} scored 0 for a reply in which a grader found no answer. "
            f"If every such reply were right, the mean would be {self.mean_at_most:.3f}.",
            *(f"Run {one.run} ends: {one.ending}" for one in self.unreadable_examples),
        ]

    def case_figures(self) -> list[CaseFigures]:
        graded = (case for case in self.cases if case.scores)
        return [CaseFigures(case.id, fmean(case.scores), case.passed / len(case.scores)) for case in graded]

    @property
    def program(self) -> str | None:
        return self.harness if is_program(self.harness) else None

    def with_runs(
        self, pages: Iterable[Iterable[RunSummary]], keep_page: Callable[[list[CaseResult]], None] | None = None
    ) -> "Report":
        """Fill this report in from its runs, which are read once and not kept. A page has all the runs of its cases.

        With `keep_page`, only the first page's cases stay in the report.
        """
        kept, tally, totals = list[CaseResult](), _CaseTally(), _RunTotals(self)
        for runs in pages:
            cases: dict[str, CaseResult] = {}
            for run in runs:
                case_id = run.case_id or run.id
                cases.setdefault(case_id, CaseResult(case_id, run.input)).add(run)
                totals.add(run, case_id)
            tally.add(cases.values(), totals.lost_to_unreadable)
            if not (kept and keep_page):
                kept += cases.values()
            elif cases:
                keep_page(list(cases.values()))
        figures = {**tally.figures(self), **totals.figures(), "cases": kept}
        return self.model_copy(update=figures | {"mean_at_most": tally.mean_at_most if figures["unreadable"] else None})


class _RunTotals:
    """This adds up what needs no regard to cases."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._stop_reasons, self._symptoms, self._exceptions = Counter[str](), Counter[Symptom](), Counter[str]()
        self._harnesses, self._models, self._latencies = set[str](), set[str](), array("d")
        self._usage = self._judge_usage = Usage()
        self._agent_cost = self._judge_cost = self._unreadable = 0
        self._model_seconds = 0.0
        self._groups = _Groups()
        self._examples: list[UnreadableReply] = []
        self.lost_to_unreadable = defaultdict[str, float](float)  # by case

    def add(self, run: RunSummary, case: str) -> None:
        if run.stop_reason:
            self._stop_reasons[run.stop_reason] += 1
            self._latencies.append(run.model_seconds + run.tool_seconds)
        if run.score is not None and not self._report.model:
            self._groups.add(run, case, run.score)
        if run.score is not None and run.unreadable:
            self._unreadable += 1
            self.lost_to_unreadable[case] += run.unreadable.share
            self._examples = [*self._examples, run.unreadable][:_MOST_EXAMPLES]
        if run.symptoms or run.exceptions:
            self._symptoms.update(run.symptoms)
            self._exceptions.update(run.exceptions)
        self._harnesses.add(run.harness)
        self._models.add(recorded_model(run.harness, run.model))
        self._usage = total_usage([self._usage, run.usage])
        self._judge_usage = total_usage([self._judge_usage, run.judge_usage])
        self._agent_cost += run.cost
        self._judge_cost += run.judge_cost
        self._model_seconds += run.model_seconds

    def figures(self) -> dict[str, object]:
        ordered = sorted(self._latencies)
        return {
            **self._groups.figures(),
            "harness": self._report.harness or ", ".join(sorted(self._harnesses)),
            "model": self._report.model or ", ".join(sorted(self._models)),
            "stop_reasons": dict(self._stop_reasons),
            "symptoms": dict(self._symptoms),
            "exceptions": dict(self._exceptions.most_common(_MOST_CAUSES)),
            "unreadable": self._unreadable,
            "unreadable_examples": self._examples,
            "usage": self._usage,
            "judge_usage": self._judge_usage,
            "agent_cost": self._agent_cost,
            "judge_cost": self._judge_cost,
            "model_seconds": self._model_seconds,
            "latency_median": median(ordered) if ordered else None,
            "latency_p95": ordered[math.ceil(0.95 * len(ordered)) - 1] if ordered else None,
        }


class _Groups:
    """Stored runs that are graded together may come from several prompts and models, each with a mean of its own."""

    def __init__(self) -> None:
        self._scores = defaultdict[tuple[str, str], defaultdict[str, list[float]]](lambda: defaultdict(list))
        self._versions: dict[str, str] = {}

    def add(self, run: RunSummary, case: str, score: float) -> None:
        self._scores[run.snapshot, recorded_model(run.harness, run.model)][case].append(score)
        self._versions.setdefault(run.snapshot, run.version)

    def figures(self) -> dict[str, object]:
        groups, case_means = [], defaultdict[str, list[float]](list)
        for (snapshot, model), cases in self._scores.items():
            means = [fmean(scores) for scores in cases.values()]
            case_means[model] += means
            version, (mean, stderr) = self._versions[snapshot], estimate(means)
            groups.append(
                RunGroup(version=version, snapshot=snapshot, model=model, cases=len(means), mean=mean, stderr=stderr)
            )
        by_model = {model: fmean(means) for model, means in case_means.items()}
        return {"groups": groups if len(groups) > 1 else [], "by_model": by_model if len(by_model) > 1 else {}}


class _CaseTally:
    """This keeps a few numbers for each graded case."""

    def __init__(self) -> None:
        self._means, self._means_at_most = array("d"), array("d")
        self._criteria = defaultdict[str, "array[float]"](lambda: array("d"))
        self._passes = Counter[Passes]()

    def add(self, cases: Iterable[CaseResult], lost_to_unreadable: Mapping[str, float]) -> None:
        for case in (case for case in cases if case.scores):
            self._means.append(fmean(case.scores))
            self._means_at_most.append((math.fsum(case.scores) + lost_to_unreadable.get(case.id, 0)) / len(case.scores))
            self._passes[Passes(case.passed, len(case.scores))] += 1
            for name, scores in case.criteria.items():
                self._criteria[name].append(fmean(scores))

    @property
    def mean_at_most(self) -> float:
        return fmean(self._means_at_most)

    def figures(self, report: Report) -> dict[str, object]:
        if not (passes := list(self._passes.elements())):
            return {}
        overall = estimate(self._means)
        applied = {name: len(self._criteria.get(name, ())) for name in (*report.criteria_cases, *self._criteria)}
        criteria = {name: estimate(self._criteria[name]) for name, cases in applied.items() if cases}
        pass_rate = fmean(case.passed / case.trials for case in passes)
        fewest_trials = min(case.trials for case in passes)  # so that every figure is over the same cases
        ks = sorted(k for k in {*_SHOWN_KS, report.trials} if k <= fewest_trials)
        return {
            "graded": sum(case.trials for case in passes),
            "graded_cases": len(passes),
            "passed": sum(case.passed for case in passes),
            "mean": overall.mean,
            "stderr": overall.stderr,
            "pass_rate": pass_rate,
            "pass_rate_interval": rate_interval(pass_rate, len(passes)),
            "pass_at_k": {k: pass_at_k(passes, k) for k in ks},
            "pass_all_k": {k: pass_all_k(passes, k) for k in ks},
            "criteria": {name: figure.mean for name, figure in criteria.items()},
            "criteria_stderr": {name: figure.stderr for name, figure in criteria.items()},
            "criteria_cases": applied,
        }


def joined(parts: Sequence[Report]) -> Report:
    """Make one report of suites that differ only in their cases."""
    if len(parts) == 1:
        return parts[0]
    cases = [case for part in parts for case in part.cases]
    tally = _CaseTally()
    tally.add(cases, {})
    whole: dict[str, object] = {"cases": cases, **tally.figures(parts[0])}
    whole |= {"latency_median": None, "latency_p95": None}  # the parts' own do not tell the whole's
    if examples := [example for part in parts for example in part.unreadable_examples]:
        most = [part.mean_at_most or part.mean or 0 for part in parts]
        whole["mean_at_most"] = fmean(most, [part.graded_cases for part in parts])
        whole["unreadable_examples"] = examples[:_MOST_EXAMPLES]
    for name in ("planned", "errors", "unreadable", "agent_cost", "judge_cost", "model_seconds"):
        whole[name] = sum(getattr(part, name) for part in parts)
    for name in ("stop_reasons", "error_causes", "symptoms", "exceptions"):
        whole[name] = dict(sum((Counter(getattr(part, name)) for part in parts), Counter()).most_common(_MOST_CAUSES))
    for name in ("usage", "judge_usage"):
        whole[name] = total_usage(getattr(part, name) for part in parts)
    return parts[0].model_copy(update=whole)
