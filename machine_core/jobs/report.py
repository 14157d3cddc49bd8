"""A report says what a suite's runs add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import not_
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import Field, SkipValidation

from machine_core.agents.harnesses import is_program
from machine_core.jobs.failures import Failures
from machine_core.jobs.rounds import SuiteSample
from machine_core.jobs.symptoms import EXPLANATIONS, Symptom
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.inspect_sample import TaskScore
from machine_core.records.money import Amount
from machine_core.records.savings import Saving
from machine_core.records.text import plural
from machine_core.records.usage import NO_USAGE, Usage
from machine_core.stats.correction import CorrectedScore

# `errored`: a provider's fault left it unfinished. `ungraded`: finished, but without a whole scorecard.
RunStatus = Literal["graded", "ungraded", "errored", "paused", "running"]


# Scores repeat, and an object for each would be a third of a large report's memory.
shared_float = lru_cache(maxsize=1024)(float)


class UnreadableReply(Record):
    """A grader found no answer in this reply."""

    run: str
    ending: str = Field(description="The last words of the reply, where its answer should have been.")
    share: float = Field(description="How much of the run's score those graders decide.")


class ModelUse(Record):
    usage: Usage
    cost: Amount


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
    reused_from: str | None = Field(None, exclude_if=not_, description="The run of which this is a copy.")
    reused_from_job: str | None = Field(None, exclude_if=not_, description="The job that made that run.")
    status: RunStatus | Literal["left_out"] = Field(description="A trial whose task failed its controls has no run.")
    stop_reason: str | None = None
    error: str | None = None
    score: float | None = None
    passed: bool | None = None
    scores: dict[str, float] = Field(default_factory=dict)
    unscaled: list[str] = Field(default_factory=list, exclude_if=not_, description="Scores of no known range.")
    judges: list[str] = Field(default_factory=list, exclude_if=not_, description="Those that a task's scorers called.")
    usage: Usage = NO_USAGE
    judge_usage: Usage = NO_USAGE
    cost: Amount = Field(0, description="Of the agent's calls, in nanodollars.")
    judge_cost: Amount = 0
    saved: dict[Saving, Amount] = Field(default_factory=dict, exclude_if=not_, description="What its job did not pay.")
    discount: Amount = Field(0, exclude_if=not_, description="What a cheaper tier took off `cost`.")
    judge_discount: Amount = Field(0, exclude_if=not_)
    models: dict[str, ModelUse] = Field(default_factory=dict, description="What an outside agent used of each.")
    unpriced: bool = Field(False, description="The cost of some of the agent's calls is unknown.")
    judge_unpriced: bool = False
    model_seconds: float = 0
    tool_seconds: float = 0
    judge_seconds: float = 0
    is_timed: bool = Field(True, exclude_if=bool, description="False if a cheaper tier left its latency unmeasured.")
    symptoms: list[Symptom] = Field(default_factory=list)
    unreadable: UnreadableReply | None = None
    is_forfeit: bool = Field(False, description="It crashed or gave no answer, so it scored 0 with no grader asked.")
    exceptions: dict[str, int] = Field(default_factory=dict, description="Of its tools and its loop, by cause.")
    input: str = Field("", description="Its beginning.")
    output: str = Field("", description="Its beginning.")

    @property
    def latency(self) -> float | None:
        return round(self.model_seconds + self.tool_seconds, 3) if self.is_timed else None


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
    reused: SkipValidation[list[dict[str, Any]] | None] = None  # of each such score: its `place`, `job` and `run`

    def without_scores(self) -> "CaseResult":
        return CaseResult(self.id, self.input)

    def add(self, run: RunSummary) -> None:
        if run.score is not None:
            self.cost += run.cost
            self.seconds += run.model_seconds + run.tool_seconds
            self.add_trial(run.score, bool(run.passed), run.scores)
            self.note_reuse(run.reused_from_job, run.reused_from)

    def note_reuse(self, job: str | None, run: str | None) -> None:
        """Say where the trial that was added last came from, if it was reused."""
        if job and run:
            self.reused = self.reused or []
            self.reused.append({"place": len(self.scores) - 1, "job": job, "run": run})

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


class Regraded(Record):
    """Some of a suite's runs have been graded again, by `machine grade` or `machine eval`."""

    suite: str
    job: str = Field(description="The latest that did so.")
    runs: int
    is_whole: bool = Field(description="The newest scores of all the suite's runs follow one rubric.")
    is_shown: bool = Field(description="The figures beside this are of the newest scores, and not of the suite's own.")
    first_mean: float | None = Field(None, description="The suite's own, if the mean beside this differs.")

    @property
    def note(self) -> str:
        again = f"Job {self.job} graded {self.runs:,} of its runs again."
        if self.is_shown:
            first = "" if self.first_mean is None else f" Lists of jobs show its first mean, {self.first_mean:.3f}."
            return f"{again} These scores are the new ones.{first}"
        remedy = f" To grade them all alike: machine grade --job {self.suite}" * (not self.is_whole)
        return f"{again} These scores are still the suite's own, while those runs show their new ones.{remedy}"


class Spread(NamedTuple):
    """This counts the graded cases by how many of their trials passed."""

    always: int
    sometimes: int
    never: int

    @classmethod
    def of(cls, cases: Iterable[CaseResult]) -> "Spread":
        passes = Counter((case.passed > 0) + (case.passed == len(case.scores)) for case in cases if case.scores)
        return cls(passes[2], passes[1], passes[0])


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


def counted(causes: Mapping[str, int]) -> list[str]:
    return [f"{count:,} × {cause}" for cause, count in causes.items()]


def range_remedy(unscaled: Sequence[str]) -> str:
    return (
        f"The task's {', '.join(unscaled)} cannot be put between 0 and 1 without a guess. Give the worst and the best "
        f"value, as in --range {unscaled[0]}=1..10, or ranges= in from_inspect. For a key of a score, write NAME.KEY."
    )


def require_scaled(suite: str, unscaled: Sequence[str]) -> None:
    """A figure over a suite's other runs would leave some out for the score that they got."""
    if unscaled:
        raise MachineError(f"{suite} has runs without a score from 0 to 1. {range_remedy(unscaled)}")


class Report(Record):
    """Figures are over graded runs only, and weigh every case alike. They are None when nothing was graded."""

    machine: str
    version: str = ""
    harness: str = ""
    model: str = ""
    judges: list[str] = Field(default_factory=list)
    unpriced: list[str] = Field(default_factory=list, description="Models whose cost is unknown.")
    trials: int
    planned: int = Field(description="Trials that were let out, less those of the tasks that were left out.")
    sample: SuiteSample | None = Field(None, exclude_if=not_, description="If it may stop early, or has not ended.")
    left_out: dict[str, str] = Field(default_factory=dict, description="Why each such task is, by its id.")
    graded: int = 0
    errors: int = Field(0, description="Trials that errored, or whose run could not be graded.")
    reused: int = Field(0, description="Runs that were taken from an earlier job.")
    not_reused: dict[str, int] = Field(default_factory=dict, description="With --reuse: the other trials, by reason.")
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
    corrected: dict[str, CorrectedScore] = Field(
        default_factory=dict, exclude_if=not_, description="By people's labels, which are read with the report."
    )
    regraded: Regraded | None = Field(None, exclude_if=not_, description="This too is read with the report.")
    metrics_fault: str | None = Field(None, exclude_if=not_, description="Why an Inspect task gave no metrics.")
    metric_faults: dict[str, str] = Field(default_factory=dict, exclude_if=not_, description="What each one lacks.")
    unscaled: list[str] = Field(
        default_factory=list, exclude_if=not_, description="Scores of no known range. With any, there is no mean."
    )
    unreadable: int = Field(0, description="Replies in which a grader found no answer. Each scored 0 there.")
    unreadable_examples: list[UnreadableReply] = Field(default_factory=list)
    mean_at_most: float | None = Field(None, description="The mean if every unreadable reply were right.")
    stop_reasons: dict[str, int] = Field(default_factory=dict)
    error_causes: dict[str, int] = Field(default_factory=dict)
    symptoms: dict[Symptom, int] = Field(default_factory=dict, description="How many runs show each.")
    exceptions: dict[str, int] = Field(default_factory=dict, description="Of tools and loops, by cause.")
    usage: Usage = NO_USAGE
    judge_usage: Usage = NO_USAGE
    agent_cost: int = 0
    judge_cost: int = 0
    saved: dict[Saving, int] = Field(default_factory=dict, description="What was not paid, in nanodollars, and why.")
    discount: int = Field(0, exclude_if=not_, description="What cheaper tiers took off `agent_cost`.")
    judge_discount: int = Field(0, exclude_if=not_)
    cost_by_model: dict[str, int] = Field(default_factory=dict, description="Of an outside agent, in nanodollars.")
    uncalled: list[str] = Field(default_factory=list, description="Its models that no run called.")
    model_seconds: float = 0
    latency_median: float | None = Field(None, description="Of finished runs: seconds of the model and the tools.")
    latency_p95: float | None = None
    untimed: int = Field(0, exclude_if=not_, description="Finished runs that a cheaper tier keeps out of the times.")
    by_model: dict[str, float] = Field(default_factory=dict, description="Each one's mean, if there are several.")
    groups: list[RunGroup] = Field(default_factory=list, description="If the runs are of several snapshots or models.")
    # These may be long, and come last, since lists of jobs read only the start of a stored report.
    failures: Failures | None = Field(
        None, description="The largest groups of failed runs, if any failed. A huge suite has none."
    )
    metrics: dict[str, float | None] = Field(default_factory=dict, description="Figures over the whole suite, by name.")
    metric_intervals: dict[str, list[float]] = Field(
        default_factory=dict, exclude_if=not_, description="The low and high end of each one's 95% bootstrap interval."
    )
    confusion: dict[str, dict[str, dict[str, int]]] = Field(
        default_factory=dict, exclude_if=not_, description='Runs by criterion, expected label and given label, or "".'
    )
    task_scores: list[TaskScore] = Field(default_factory=list, exclude_if=not_, description="The same, by scorer.")
    cases: list[CaseResult] = Field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.graded == self.planned

    @property
    def planned_cases(self) -> int:
        """Each case is taken once before any is taken twice."""
        if self.sample:
            return min(self.planned, self.sample.all_cases - len(self.left_out))
        return self.planned // self.trials

    @property
    def scored_cases(self) -> int:
        """An earlier release did not count them."""
        return self.graded_cases or self.planned_cases

    @property
    def called_models(self) -> str:
        return ", ".join(self.cost_by_model) if self.model in self.uncalled else self.model

    @property
    def cost_per_run(self) -> float | None:
        """Give the agent's own, at the listed price, since suites may have been run at different tiers."""
        runs, is_priced = sum(self.stop_reasons.values()), {self.model, *self.cost_by_model}.isdisjoint(self.unpriced)
        return (self.agent_cost + self.discount) / runs if runs and is_priced else None

    @property
    def model_seconds_per_run(self) -> float | None:
        return self.model_seconds / timed if (timed := sum(self.stop_reasons.values()) - self.untimed) else None

    @property
    def runs_not_made(self) -> int:
        return self.sample.withheld if self.sample else 0

    @property
    def is_fair(self) -> bool:
        """The runs that end first are the quick ones, so while others lack a score only the sample's interval holds."""
        return not (self.sample and self.sample.unscored)

    @property
    def was_dropped(self) -> bool:
        return bool(self.sample and self.sample.dropped)

    @property
    def warnings(self) -> list[str]:
        """List what to know before trusting the figures."""
        symptoms = [f"{plural(count, 'run')} {EXPLANATIONS[symptom]}" for symptom, count in self.symptoms.items()]
        unused = [
            f"{name} applies to none of these cases, so the figures say nothing about it."
            for name, cases in self.criteria_cases.items()
            if self.graded and not cases
        ]
        unused += [
            f"No run called {model}, so the figures say nothing about it. Check the names that the agent asks for."
            for model in self.uncalled
        ]
        of_cases = [*self._regraded_lines(), *self.left_out_lines(), *self._task_lines()]
        return [*of_cases, *unused, *self._unreadable_lines(), *symptoms, *counted(self.exceptions)]

    def coverage(self, criterion: str) -> str:
        """Say how many cases a criterion's mean is over, if that is not all of them."""
        cases = self.criteria_cases.get(criterion)
        return f"(on {plural(cases, 'case')})" if cases and cases < self.graded_cases else ""

    def left_out_lines(self) -> list[str]:
        by_cause = defaultdict[str, list[str]](list)
        for case, flaw in self.left_out.items():
            by_cause[flaw.partition("\n")[0]].append(case)
        lines = [f"Left out: {', '.join(cases)}. {cause}" for cause, cases in by_cause.items()]
        return lines + ["--json gives what their tests printed."] * any("\n" in flaw for flaw in self.left_out.values())

    @property
    def range_warning(self) -> str | None:
        return f"There is no mean or pass rate. {range_remedy(self.unscaled)}" if self.unscaled else None

    def _regraded_lines(self) -> list[str]:
        if not (again := self.regraded):
            return []
        lacks_causes = again.is_shown and not self.failures and self.mean is not None and self.passed < self.graded
        return [again.note + f" For the causes of failures: machine explain {again.job}" * lacks_causes]

    def _task_lines(self) -> list[str]:
        lines = [self.range_warning] if self.range_warning else []
        if self.metrics_fault:
            lines.append(f"The task's metrics could not be computed. {self.metrics_fault}")
        lines += [f"The metric {name} {fault}" for name, fault in self.metric_faults.items()]
        if self.task_scores and self.metrics and (crashed := self.stop_reasons.get("loop_failed")):
            lines.append(f"The task's metrics leave out {plural(crashed, 'run')} that crashed, as Inspect's do.")
        return lines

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
