"""These operations read finished suites. A side of a diff is a job, or a file of its results."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, field_validator

from machine_api import verdicts
from machine_api.client import Client
from machine_api.options import JobId, JobOptions, Options
from machine_api.service import Service
from machine_api.service.records import COMPARISONS, Job
from machine_api.verdicts import Conclusion
from machine_api.workspace import suite_files
from machine_api.workspace.suite_files import Suite
from machine_core.cases.columns import Columns
from machine_core.cases.decoding import read_bytes, read_text, text_in_pieces
from machine_core.cases.nodes import reported
from machine_core.cases.tables import table_cases
from machine_core.cases.typed_formats import parquet_cases
from machine_core.jobs.diff import Diff, SuiteOutcome, diff
from machine_core.jobs.report import CaseResult, require_scaled
from machine_core.jobs.suite import SuiteChecks
from machine_core.records.errors import MachineError, describe
from machine_core.records.text import as_given, excerpt

if TYPE_CHECKING:
    from machine_core.jobs.slices import Slices

_CHECKED = ("suite", "family", "matrix", "preference", *COMPARISONS)

# A diff, with the two sides that it was made from.
Diffed = tuple[Diff, SuiteOutcome, SuiteOutcome]
Side = Annotated[str | Path, Field(description="Give a suite's job id, or a results file that --out wrote.")]


@dataclass
class Findings:
    """A suite's checks, `results` and `diff` each fill in their part of this."""

    suites: Sequence[Suite] = ()
    slices: dict[str, list["Slices"]] = field(default_factory=dict)  # by job
    written: int = 0
    report: Path | None = None  # the file that was written, if it is a report
    diff: Diff | None = None
    verdict: Conclusion | None = None  # of the diff
    shortfalls: list[str] = field(default_factory=list)


class DiffSuites(JobOptions):
    """Nothing runs again, and no model is called unless you give --judge."""

    arguments = ("before", "after")

    before: Side
    after: Side
    max_regressions: int | None = Field(
        None, ge=0, description="Exit with code 1 if more than this many cases regress, or if the score clearly drops."
    )
    out: Path | None = Field(None, description="Write a report to this .html or .md file.")
    judge: bool = Field(
        False, description="Have a model pick the better reply to each case. It sees each pair in both orders."
    )
    guidance: str = Field(
        "", max_length=4_000, description="With --judge, say what makes a reply better. The default is the rubric."
    )
    limit: int | None = Field(None, ge=1, description="With --judge, use only a random sample of this many cases.")

    @field_validator("out")
    @classmethod
    def _is_report(cls, out: Path | None) -> Path | None:
        if out and not suite_files.is_report(out):
            raise ValueError("a diff is written as a report, so end its name in .html or .md")
        return out

    def perform(self, client: Client) -> Findings | Job:
        return self._judged(client) if self.judge else self.by_scores(client)

    def _judged(self, client: Client) -> Job:
        from machine_api.operations.explain import judge_pairs

        if any(Path(side).suffix for side in (self.before, self.after)):
            raise MachineError("--judge reads whole runs, which a file of results does not hold. Name two jobs.")
        if self.max_regressions is not None:
            raise MachineError("--max-regressions is about scores, which --judge does not read. Leave one out.")
        jobs = [str(self.before), str(self.after)]
        for job in jobs if self.out else ():
            client.service.experiments.outcome(job)  # The report shows their scores too, so it must be possible.
        return judge_pairs(client, self, jobs, self.guidance, self.limit, stored_out(client, self.out))

    def by_scores(self, client: Client) -> Findings:
        self.require_unset(("guidance", "limit", "model"), "--judge")
        suite_files.require_writable(None, self.out)
        before, after = outcome_of(client.service, self.before), outcome_of(client.service, self.after)
        changes = diff(before, after)
        if changes.score is None:
            raise MachineError(
                changes.sharing
                or f"No case was graded in both {self.before} and {self.after}. Cases are paired by their ids."
            )
        most = self.max_regressions
        shortfalls = [] if most is None else changes.shortfalls(most)
        if self.out:
            from machine_api.operations.reports import write_diff

            write_diff(client, self.out, (changes, before, after), shortfalls)
        verdict = verdicts.of_diff(changes, is_echo=verdicts.is_of_echo(before, after))
        return Findings(diff=changes, verdict=verdict, shortfalls=shortfalls, report=self.out)


class Results(Options):
    """The job can be a suite, a matrix, a family of suites or a comparison. You can also write a report of any job that
    made a candidate."""

    arguments = ("job",)

    job: JobId
    out: Path | None = Field(
        None,
        description="Write a report (.html or .md), every run (.csv, .jsonl or .parquet), an Inspect log (.eval) or "
        "SWE-bench's predictions.json.",
    )
    by: list[str] = Field([], description="Show the score for each value of this column. You can repeat this option.")

    def perform(self, client: Client) -> Findings:
        if not (self.out or self.by):
            raise MachineError("Give --out FILE, or --by COLUMN.")
        suite_files.require_writable(None, self.out)
        job = client.service.jobs.get(self.job)
        suites = suite_files.suites_of(client.service, job) if self.by or not suite_files.is_report(self.out) else []
        return _with_report(client, job, self.out, _results(client, suites, self.by, self.out))


def _results(client: Client, suites: Sequence[Suite], columns: Sequence[str], out: Path | None) -> Findings:
    service = client.service
    slices = {suite.job: [service.experiments.slices(suite.job, by) for by in columns] for suite in suites}
    if out is None or suite_files.is_report(out):
        return Findings(suites, slices)
    return Findings(suites, slices, suite_files.write_runs(service, suites, out, client.notify))


def _with_report(
    client: Client, job: Job, out: Path | None, found: Findings, baseline: Diffed | None = None
) -> Findings:
    if out and suite_files.is_report(out):
        from machine_api.operations.reports import write_job  # It imports the templates.

        write_job(client, out, job, baseline)
        found.report = out
    return found


def stored_out(client: Client, out: Path | None) -> SuiteChecks | None:
    """The file is stored with the job, so that a resumed one writes it too."""
    if not out:
        return None
    suite_files.require_writable(None, out, is_of_several=True)
    return SuiteChecks(out=Path(os.path.relpath(out.resolve(), client.workspace.root.resolve())))


def check_suite(client: Client, job: Job) -> Findings | None:
    """Hold a job that is at rest to the checks that it was started with, if any, and write their files."""
    if job.kind not in _CHECKED or (checks := client.service.jobs.checks(job.job)) == SuiteChecks():
        return None
    junit, out, baseline = (
        client.workspace.root / name if name and Path(name).suffix else None
        for name in (checks.junit, checks.out, checks.baseline)
    )
    if not client.is_ours(job):
        if baseline:
            raise MachineError(f"Job {job.job} is held to a file of {job.member}'s. Compare it with: machine diff")
        junit = out = None
    if job.kind == "preference":
        return _with_report(client, job, out if job.status == "done" else None, Findings())
    earlier = outcome_of(client.service, baseline or checks.baseline) if checks.baseline else None
    has_begun = job.kind not in COMPARISONS or client.service.experiments.sides(job.job)
    suites = suite_files.suites_of(client.service, job) if has_begun else []
    has_means = not any(suite.report.unscaled for suite in suites)  # Otherwise the shortfalls give the remedy.
    if out == baseline and (job.status != "done" or job.errors or not has_means):
        out = None  # A resumed job would be compared with its own first half, and a later job with no scores.
    suite_files.require_writable(junit, out)
    found = _results(client, suites, checks.by if has_means else (), out)
    if junit:
        from machine_api.workspace.junit import write_junit

        write_junit(client.service, found.suites, junit)
    found.shortfalls = [shortfall for suite in found.suites for shortfall in checks.shortfalls(suite.report)]
    if not (earlier and has_means):
        return _with_report(client, job, out, found)
    found.diff = diff(earlier, now := client.service.experiments.outcome(job.job))
    found.verdict = verdicts.of_diff(found.diff, is_echo=verdicts.is_of_echo(earlier, now))
    found.shortfalls += found.diff.shortfalls(checks.max_regressions or 0)
    return _with_report(client, job, out, found, (found.diff, earlier, now))


def outcome_of(service: Service, job_or_file: str | Path) -> SuiteOutcome:
    path = Path(job_or_file)
    if not path.suffix:
        return service.experiments.outcome(str(job_or_file))
    if path.suffix.lower() == suite_files.EVAL_LOG:
        raise MachineError(
            f"{path} is an Inspect log, which cannot be compared. Name its job, or a file from: "
            "machine results JOB --out results.jsonl"
        )
    try:
        with reported(path):
            return _read(path)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = excerpt(describe(error))
        raise MachineError(
            f"{path} does not hold results ({cause}). Write it: machine results JOB --out FILE"
        ) from None


def _read(path: Path) -> SuiteOutcome:
    cases: dict[str, CaseResult] = {}
    jobs = set()
    setup: Any = {}
    for row in _rows(path):
        jobs.add(row.get("job"))
        setup = row.get("setup") or {}
        require_scaled(str(path), list(_by_criterion(row, "unscaled")))
        if row["score"] not in (None, ""):
            case = cases.setdefault(row["case"], CaseResult(row["case"], excerpt(row["input"] or "")))
            scores = {name: float(value) for name, value in _by_criterion(row, "scores").items()}
            case.add_trial(float(row["score"]), str(row["passed"]).lower() == "true", scores)
            case.note_reuse(row.get("reused_from_job"), row.get("reused_from"))
    if len(jobs) > 1:
        raise MachineError(f"{path} holds several suites. Write one of them: machine results JOB --out FILE")
    setup = json.loads(setup) if isinstance(setup, str) else setup
    return SuiteOutcome.of(cases.values(), str(path), setup, next(iter(jobs), None))


def _by_criterion(row: dict[str, Any], field: str) -> dict[str, Any]:
    """A table has a column for each criterion, which is empty where that criterion does not apply."""
    columns = {name.removeprefix(f"{field}."): value for name, value in row.items() if name.startswith(f"{field}.")}
    return {name: value for name, value in (row.get(field) or columns).items() if value not in (None, "")}


def _rows(path: Path) -> Iterable[dict[str, Any]]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return (node.value for node in parquet_cases(read_bytes(path)))
    if suffix != ".csv":
        return (json.loads(line) for line in read_text(path).split("\n") if line.strip())
    rows = (node.value for node in table_cases(text_in_pieces(path), Columns(), ",;\t"))
    return (row | {"case": as_given(row["case"])} for row in rows)
