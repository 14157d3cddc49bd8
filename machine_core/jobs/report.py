"""What a suite's runs add up to."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean, median
from typing import Literal, NamedTuple

from pydantic import Field, SkipValidation

from machine_core.jobs.symptoms import EXPLANATIONS, Symptom
from machine_core.records.base import Record
from machine_core.records.money import Amount
from machine_core.records.text import plural
from machine_core.records.usage import Usage, total_usage
from machine_core.stats.summary import Passes, estimate, pass_all_k, pass_at_k, rate_interval

# `errored`: a provider's fault left it unfinished. `ungraded`: finished, but without a whole scorecard.
RunStatus = Literal["graded", "ungraded", "errored", "paused", "running"]

_MOST_CAUSES = 20
_SHOWN_KS = (1, 2, 3, 5, 10, 20, 50, 100)

# Scores repeat, and an object for each would be a third of a large report's memory.
shared_float = lru_cache(maxsize=1024)(float)


class RunSummary(Record):
    """A run without its trajectory."""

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
    exceptions: dict[str, int] = Field(default_factory=dict, description="Of its tools and its loop, by cause.")
    input: str = Field("", description="Its beginning.")
    output: str = Field("", description="Its beginning.")


@dataclass(slots=True)  # a report may hold 500,000, and a record takes twice the memory
class CaseResult:
    """One case's graded trials, each list in trial order."""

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
            self.scores.append(shared_float(run.score))
            self.passed += bool(run.passed)
            for name, value in run.scores.items():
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
    passed: int = 0
    mean: float | None = None
    stderr: float | None = None
    pass_rate: float | None = None
    pass_rate_interval: tuple[float, float] | None = None
    pass_at_k: dict[int, float] = Field(default_factory=dict, description="Up to the fewest trials graded of a case.")
    pass_all_k: dict[int, float] = Field(default_factory=dict)
    criteria: dict[str, float] = Field(default_factory=dict)
    criteria_stderr: dict[str, float | None] = Field(default_factory=dict)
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
    cases: list[CaseResult] = Field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.graded == self.planned

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the figures."""
        symptoms = [f"{plural(count, 'run')} {EXPLANATIONS[symptom]}" for symptom, count in self.symptoms.items()]
        means = ", ".join(f"{model} {mean:.3f}" for model, mean in self.by_model.items())
        pooled = [f"These figures pool several models: {means}. `grade --job JOB` takes one suite."] * bool(means)
        return [*pooled, *symptoms, *(f"{count:,} × {cause}" for cause, count in self.exceptions.items())]

    def case_figures(self) -> list[CaseFigures]:
        graded = (case for case in self.cases if case.scores)
        return [CaseFigures(case.id, fmean(case.scores), case.passed / len(case.scores)) for case in graded]

    def with_runs(self, runs: Iterable[RunSummary]) -> "Report":
        """This report, filled in from its runs, which are read once and not kept."""
        cases: dict[str, CaseResult] = {}
        stop_reasons, symptoms, exceptions = Counter[str](), Counter[Symptom](), Counter[str]()
        harnesses, models, latencies = set(), set(), array("d")
        scores_by_model = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
        usage, judge_usage, agent_cost, judge_cost, model_seconds = Usage(), Usage(), 0, 0, 0.0
        for run in runs:
            case_id = run.case_id or run.id
            cases.setdefault(case_id, CaseResult(case_id, run.input)).add(run)
            if run.stop_reason:
                stop_reasons[run.stop_reason] += 1
                latencies.append(run.model_seconds + run.tool_seconds)
            if run.score is not None and not self.model:
                scores_by_model[run.model][case_id].append(run.score)
            if run.symptoms or run.exceptions:
                symptoms.update(run.symptoms)
                exceptions.update(run.exceptions)
            harnesses.add(run.harness)
            models.add(run.model)
            usage, judge_usage = total_usage([usage, run.usage]), total_usage([judge_usage, run.judge_usage])
            agent_cost += run.cost
            judge_cost += run.judge_cost
            model_seconds += run.model_seconds
        results, ordered = list(cases.values()), sorted(latencies)
        by_model = {model: fmean(map(fmean, scores.values())) for model, scores in scores_by_model.items()}
        return self.model_copy(
            update={
                **_figures([case for case in results if case.scores], self.trials),
                "cases": results,
                "harness": self.harness or ", ".join(sorted(harnesses)),
                "model": self.model or ", ".join(sorted(models)),
                "stop_reasons": dict(stop_reasons),
                "symptoms": dict(symptoms),
                "exceptions": dict(exceptions.most_common(_MOST_CAUSES)),
                "usage": usage,
                "judge_usage": judge_usage,
                "agent_cost": agent_cost,
                "judge_cost": judge_cost,
                "model_seconds": model_seconds,
                "latency_median": median(ordered) if ordered else None,
                "latency_p95": ordered[math.ceil(0.95 * len(ordered)) - 1] if ordered else None,
                "by_model": by_model if len(by_model) > 1 else {},
            }
        )


def joined(parts: Sequence[Report]) -> Report:
    """One report of suites that differ only in their cases."""
    cases = [case for part in parts for case in part.cases]
    whole: dict[str, object] = {"cases": cases, **_figures([case for case in cases if case.scores], parts[0].trials)}
    whole |= {"latency_median": None, "latency_p95": None}  # the parts' own do not tell the whole's
    for name in ("planned", "errors", "agent_cost", "judge_cost", "model_seconds"):
        whole[name] = sum(getattr(part, name) for part in parts)
    for name in ("stop_reasons", "error_causes", "symptoms", "exceptions"):
        whole[name] = dict(sum((Counter(getattr(part, name)) for part in parts), Counter()).most_common(_MOST_CAUSES))
    for name in ("usage", "judge_usage"):
        whole[name] = total_usage(getattr(part, name) for part in parts)
    return parts[0].model_copy(update=whole)


def _figures(cases: list[CaseResult], trials: int) -> dict[str, object]:
    if not cases:
        return {}
    overall = estimate([fmean(case.scores) for case in cases])
    criteria = {
        name: estimate([fmean(case.criteria[name]) for case in cases if name in case.criteria])
        for name in cases[0].criteria
    }
    passes = [Passes(case.passed, len(case.scores)) for case in cases]
    pass_rate = fmean(case.passed / case.trials for case in passes)
    fewest_trials = min(case.trials for case in passes)  # so that every figure is over the same cases
    ks = sorted(k for k in {*_SHOWN_KS, trials} if k <= fewest_trials)
    return {
        "graded": sum(case.trials for case in passes),
        "passed": sum(case.passed for case in passes),
        "mean": overall.mean,
        "stderr": overall.stderr,
        "pass_rate": pass_rate,
        "pass_rate_interval": rate_interval(pass_rate, len(cases)),
        "pass_at_k": {k: pass_at_k(passes, k) for k in ks},
        "pass_all_k": {k: pass_all_k(passes, k) for k in ks},
        "criteria": {name: figure.mean for name, figure in criteria.items()},
        "criteria_stderr": {name: figure.stderr for name, figure in criteria.items()},
    }
