"""A suite is written as an Inspect log: a zip with a file for each sample, their summaries, and a header."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from zipfile import ZIP_DEFLATED, ZipFile

from machine_api.service.records import Job, RunDetail
from machine_api.workspace.eval_samples import OVERALL, Json, as_error, model_name, moment, sample_of, summary_of
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.tally import with_runs
from machine_core.records.errors import Caution
from machine_core.records.inspect_sample import TaskScore
from machine_core.records.text import plural

_STATUSES = {"running": "started", "paused": "cancelled", "cancelled": "cancelled"}


def write_log(job: Job, report: Report, details: Iterable[RunDetail], path: Path, notify: Callable[[str], None]) -> int:
    """Only one whole run is held at a time. Return the number of samples."""
    log = _Log(job, report)
    with ZipFile(path, "w", ZIP_DEFLATED) as archive, TemporaryFile() as summaries:
        for number, detail in enumerate(details):
            sample = log.add(detail)
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
            summaries.write(b"," * bool(number) + json.dumps(summary_of(sample, detail.summary)).encode())
        summaries.seek(0)
        with archive.open("summaries.json", "w") as member:
            member.write(b"[")
            shutil.copyfileobj(summaries, member)
            member.write(b"]")
        archive.writestr("header.json", json.dumps(header := log.header()))
    if log.gaps:
        notify(Caution(f"{path.name} has the status {header['status']}. {log.gaps}"))
    return len(log.runs)


class _Log:
    """This gathers what the header says of the samples."""

    def __init__(self, job: Job, report: Report) -> None:
        self._job, self._report = job, report
        self.runs: list[RunSummary] = []
        self._task_spec = ""
        self._usage = defaultdict[str, Counter[str]](Counter)
        self._completed = self._pruned = 0

    def add(self, detail: RunDetail) -> Json:
        sample = sample_of(detail)
        self.runs.append(detail.summary)
        if detail.run and detail.run.inspect:
            self._task_spec = self._task_spec or detail.run.inspect.spec
        for model, usage in sample.get("model_usage", {}).items():
            self._usage[model].update({name: count for name, count in usage.items() if count is not None})
        self._completed += "error" not in sample
        self._pruned += detail.run is None
        return sample

    @property
    def gaps(self) -> str:
        """Say why the log is not that of a whole suite, if it is not."""
        job, planned = self._job, self._report.planned
        gaps = [f"Job {job.job} is not done ({job.status})."] * (job.status != "done")
        if job.kind == "suite" and (lacking := planned - sum(run.status == "graded" for run in self.runs)):
            gaps.append(f"{lacking:,} of {plural(planned, 'trial')} are not graded.")
        gaps += [f"{plural(job.errors, 'trial')} errored."] * (job.kind != "suite" and job.errors > 0)
        gaps += [f"{plural(self._pruned, 'run')} had been pruned."] * bool(self._pruned)
        if self._report.metrics_fault:
            gaps.append(f"The task's metrics could not be computed. {self._report.metrics_fault}")
        return " ".join(gaps)

    def header(self) -> Json:
        job, report = self._job, self._report
        is_task = bool(self._task_spec or report.task_scores or report.unscaled)
        scores = report.task_scores if is_task else self._criteria()
        task: Json = json.loads(self._task_spec or "{}") if is_task else {"scorers": list(map(_averaged, scores))}
        status = _STATUSES.get(job.status, "error" if self.gaps else "success")
        # The task's own arguments may name a judge other than the one that was called.
        about = job.model_dump(include={"job", "machine", "version", "label"}) | {"judges": report.judges}
        return {
            "version": 2,
            "status": status,
            "eval": {
                **dict.fromkeys(("eval_id", "run_id", "task_id"), job.job),
                "created": moment(job.created_at),
                "task": job.machine,
                "model": model_name(report.model),
                "dataset": {"samples": report.planned_cases},
                "metadata": {name: value for name, value in about.items() if value},
                **task,
                "config": task.get("config", {}) | {"epochs": report.trials},
            },
            "plan": {"name": "plan", "steps": [], "config": {}},
            "results": {
                "total_samples": report.planned,
                "completed_samples": self._completed,
                "scores": list(map(_eval_score, scores)),
            },
            "stats": {
                "started_at": moment(job.created_at),
                "completed_at": moment(job.ended_at) if job.ended_at else "",
                "model_usage": self._usage,
            },
            **({"error": as_error(self.gaps)} if status == "error" else {}),
        }

    def _criteria(self) -> Sequence[TaskScore]:
        """They are added up from the runs as written, since those may have been graded again after the report."""
        whole = with_runs(Report(machine="", trials=self._report.trials, planned=len(self.runs)), [self.runs])
        figures = {
            name: (mean, whole.criteria_stderr[name], whole.criteria_cases[name])
            for name, mean in whole.criteria.items()
        }
        if whole.mean is not None:
            figures = {OVERALL: (whole.mean, whole.stderr, whole.graded_cases)} | figures
        return [
            TaskScore(name=name, scorer=name, scored_samples=cases, metrics={"mean": mean, "stderr": stderr})
            for name, (mean, stderr, cases) in figures.items()
        ]


def _averaged(score: TaskScore) -> Json:
    return {"name": score.name, "metrics": [{"name": f"inspect_ai/{name}"} for name in score.metrics]}


def _eval_score(score: TaskScore) -> Json:
    """Inspect writes a metric that has no value as NaN."""
    values = {name: float("nan") if value is None else value for name, value in score.metrics.items()}
    return {**dict(score), "metrics": {name: {"name": name, "value": value} for name, value in values.items()}}
