"""This adds runs up to a report, and keeps only a few numbers for each case on the way."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median

from machine_core.agents.harnesses import recorded_model
from machine_core.jobs.report import CaseResult, Report, RunGroup, RunSummary, UnreadableReply
from machine_core.jobs.symptoms import Symptom
from machine_core.records.savings import Saving
from machine_core.records.usage import Usage, total_usage
from machine_core.stats.summary import Passes, estimate, pass_all_k, pass_at_k, rate_interval

MOST_CAUSES, LONGEST_ERROR = 20, 400

_MOST_EXAMPLES = 3
_SHOWN_KS = (1, 2, 3, 5, 10, 20, 50, 100)
_FROM_SCORES = (
    *("graded_cases", "passed", "mean", "stderr", "pass_rate", "pass_rate_interval", "pass_at_k", "pass_all_k"),
    *("criteria", "criteria_stderr", "criteria_cases", "by_model", "groups"),
    *("unreadable", "unreadable_examples", "mean_at_most"),
)


def with_runs(
    report: Report, pages: Iterable[Iterable[RunSummary]], keep_page: Callable[[list[CaseResult]], None] | None = None
) -> Report:
    """Fill a report in from its runs, which are read once and not kept. A page has all the runs of its cases.

    With `keep_page`, only the first page's cases stay in the report.
    """
    kept, tally, totals = list[CaseResult](), _CaseTally(), _RunTotals(report)
    left_out, planned = dict[str, str](), report.planned
    for runs in pages:
        cases: dict[str, CaseResult] = {}
        for run in runs:
            case_id = run.case_id or run.id
            if run.status == "left_out":
                left_out[case_id], planned = run.error or "", planned - 1
            else:
                totals.add(run, case_id)
            cases.setdefault(case_id, CaseResult(case_id, run.input)).add(run)
        tally.add(cases.values(), totals.lost_to_unreadable)
        if not (kept and keep_page):
            kept += cases.values()
        elif cases:
            keep_page(list(cases.values()))
    figures = {**totals.figures(), "cases": kept, "left_out": left_out, "planned": planned}
    if totals.unscaled:
        return _without_scores(report.model_copy(update=figures | {"graded": totals.graded}))
    figures |= tally.figures(report)
    return report.model_copy(update=figures | {"mean_at_most": tally.mean_at_most if figures["unreadable"] else None})


def commonest_causes(errors: Mapping[str, int]) -> dict[str, int]:
    """Errors that differ only in their particulars, such as a request's id, are counted together."""
    if len(errors) < 2:
        return dict(errors)
    from machine_core.jobs.explain.causes import causes_of_errors  # Most suites have no errors.

    counts = Counter[str]()
    for error, cause in causes_of_errors(errors).items():
        counts[cause] += errors[error]
    return dict(counts.most_common(MOST_CAUSES))


def _without_scores(report: Report) -> Report:
    """Where some runs are unscaled, a mean over the others would leave those out for the score that they got."""
    blanks = {name: Report.model_fields[name].get_default(call_default_factory=True) for name in _FROM_SCORES}
    return report.model_copy(update=blanks | {"cases": [case.without_scores() for case in report.cases]})


class _RunTotals:
    """This adds up what needs no regard to cases."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._stop_reasons, self._symptoms, self._exceptions = Counter[str](), Counter[Symptom](), Counter[str]()
        self._harnesses, self._models, self._latencies = set[str](), set[str](), array("d")
        self._usage = self._judge_usage = Usage()
        self._agent_cost = self._judge_cost = self._discount = self._judge_discount = 0
        self._unreadable = self._reused = 0
        self._model_seconds, self._cost_by_model = 0.0, Counter[str]()
        self._saved = Counter[Saving]()
        self._groups = _Groups()
        self._examples: list[UnreadableReply] = []
        self._judges = dict.fromkeys(report.judges)
        self.graded, self.unscaled = 0, set[str]()
        self.lost_to_unreadable = defaultdict[str, float](float)  # by case

    def add(self, run: RunSummary, case: str) -> None:
        if run.stop_reason:
            self._stop_reasons[run.stop_reason] += 1
            if run.is_timed:
                self._latencies.append(run.model_seconds + run.tool_seconds)
        if run.score is not None and not self._report.model:
            self._groups.add(run, case, run.score)
        if run.score is not None and run.unreadable:
            self._unreadable += 1
            self.lost_to_unreadable[case] += run.unreadable.share
            self._examples = [*self._examples, run.unreadable][:_MOST_EXAMPLES]
        self.graded += run.status == "graded"
        self._reused += bool(run.reused_from)
        self.unscaled.update(run.unscaled)
        self._judges |= dict.fromkeys(run.judges)
        if run.symptoms or run.exceptions:
            self._symptoms.update(run.symptoms)
            self._exceptions.update(run.exceptions)
        self._harnesses.add(run.harness)
        self._models.add(recorded_model(run.harness, run.model))
        self._usage = total_usage([self._usage, run.usage])
        self._judge_usage = total_usage([self._judge_usage, run.judge_usage])
        self._agent_cost += run.cost
        self._discount += run.discount
        for model, use in run.models.items():
            self._cost_by_model[model] += use.cost
        self._judge_cost += run.judge_cost
        self._judge_discount += run.judge_discount
        if run.saved:
            self._saved.update(run.saved)
        self._model_seconds += run.model_seconds * run.is_timed

    def figures(self) -> dict[str, object]:
        ordered = sorted(self._latencies)
        return {
            **self._groups.figures(),
            "harness": self._report.harness or ", ".join(sorted(self._harnesses)),
            "model": self._report.model or ", ".join(sorted(self._models)),
            "judges": list(self._judges),
            "unscaled": sorted(self.unscaled),
            "stop_reasons": dict(self._stop_reasons),
            "symptoms": dict(self._symptoms),
            "exceptions": commonest_causes(self._exceptions),
            "reused": self._reused,
            "unreadable": self._unreadable,
            "unreadable_examples": self._examples,
            "usage": self._usage,
            "judge_usage": self._judge_usage,
            "agent_cost": self._agent_cost,
            "judge_cost": self._judge_cost,
            "discount": self._discount,
            "judge_discount": self._judge_discount,
            "saved": dict(self._saved),
            "cost_by_model": dict(self._cost_by_model.most_common()),
            "model_seconds": self._model_seconds,
            "untimed": self._stop_reasons.total() - len(ordered),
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


def rescored(report: Report, runs: Iterable[RunSummary]) -> Report:
    """Give a report the scores that its runs have now. What it spent stays, and what rested on the old scores goes."""
    blank = Report(machine=report.machine, model=report.model, trials=report.trials, planned=report.planned)
    now = with_runs(blank, [runs])
    before, after = ({case.id: case.criteria for case in one.cases if case.scores} for one in (report, now))
    if (before, report.mean, report.unscaled) == (after, now.mean, now.unscaled):
        return report
    scores = {name: getattr(now, name) for name in (*_FROM_SCORES, "graded", "unscaled", "cases", "failures")}
    if not report.task_scores:  # An Inspect task's scorers are not run again.
        scores |= {"metrics": {}, "metric_intervals": {}, "metric_faults": {}, "confusion": {}}
    if now.graded == report.planned:
        scores |= {"errors": 0, "error_causes": {}}
    sample = report.sample and report.sample.model_copy(update={"interval": None})
    return report.model_copy(update=scores | {"symptoms": now.symptoms, "sample": sample})


def joined(parts: Sequence[Report]) -> Report:
    """Make one report of suites that differ only in their cases."""
    if len(parts) == 1:
        return parts[0]
    cases = [case for part in parts for case in part.cases]
    tally = _CaseTally()
    tally.add(cases, {})
    whole: dict[str, object] = {"cases": cases, **tally.figures(parts[0])}
    # The parts' own do not tell the whole's.
    whole |= {"latency_median": None, "latency_p95": None, "metrics": {}, "task_scores": [], "sample": None}
    whole |= {"metric_intervals": {}, "metric_faults": {}, "confusion": {}, "failures": None}
    whole["unscaled"] = sorted({name for part in parts for name in part.unscaled})
    if examples := [example for part in parts for example in part.unreadable_examples]:
        most = [part.mean_at_most or part.mean or 0 for part in parts]
        whole["mean_at_most"] = fmean(most, [part.graded_cases for part in parts])
        whole["unreadable_examples"] = examples[:_MOST_EXAMPLES]
    for name in (
        "planned",
        "graded",
        "errors",
        "unreadable",
        "agent_cost",
        "judge_cost",
        "model_seconds",
        "untimed",
        "discount",
        "judge_discount",
    ):
        whole[name] = sum(getattr(part, name) for part in parts)
    for name in ("stop_reasons", "error_causes", "symptoms", "exceptions", "saved"):
        counts = sum((Counter(getattr(part, name)) for part in parts), Counter())
        whole[name] = commonest_causes(counts) if name in ("error_causes", "exceptions") else dict(counts)
    whole["left_out"] = {case: flaw for part in parts for case, flaw in part.left_out.items()}
    models = dict.fromkeys(model for part in parts for model in part.cost_by_model)
    whole["cost_by_model"] = {model: sum(part.cost_by_model.get(model, 0) for part in parts) for model in models}
    whole["uncalled"] = [model for model in parts[0].uncalled if model not in models]
    for name in ("usage", "judge_usage"):
        whole[name] = total_usage(getattr(part, name) for part in parts)
    report = parts[0].model_copy(update=whole)
    return _without_scores(report) if report.unscaled else report
