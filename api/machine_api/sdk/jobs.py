"""The SDK hands out these jobs, their results, and the candidates that they make."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

from machine_api import labels, samples
from machine_api.client import Unfinished
from machine_api.formats import criteria_rows, format_scorecard, headline_metrics, metric_rows, savings, with_error
from machine_api.metric_formats import with_interval
from machine_api.operations.cases import add_drafted
from machine_api.operations.jobs import Resume
from machine_api.operations.results import Findings, check_suite
from machine_api.operations.specialize import write_child
from machine_api.operations.versions import CommitVersion
from machine_api.options import Options, request_of
from machine_api.sdk.work import Work
from machine_api.service.improve_records import Candidate
from machine_api.service.records import Event, Job, RunDetail, Version
from machine_api.workspace.case_files import Added
from machine_api.workspace.suite_files import as_columns, details, rows_of, suites_of
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.gate.compare import Comparison
from machine_core.improve.specialize.case_writing import Drafted
from machine_core.improve.specialize.job import Specialized
from machine_core.jobs.matrix import MatrixReport
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.errors import MachineError, extra
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import format_money
from machine_core.records.text import plural, printable
from machine_core.stats.gate import CriterionChange, Decision

Result = TypeVar("Result")

_POLL_SECONDS = 0.1


def format_report(report: Report | MatrixReport | Comparison | Decision | Scorecard) -> str:
    """Give the report of a suite, a matrix, a comparison or a candidate, or a run's scorecard, safe to print."""
    if isinstance(report, MatrixReport):
        cells = [f"{printable(cell.key)}: {format_report(cell.report)}" for cell in report.cells]
        return "\n\n".join([*cells, *map(printable, samples.race_notes(report))])
    if isinstance(report, Comparison):
        return format_report(report.decision)
    if isinstance(report, Report):
        return printable("\n".join(_suite(report)))
    if isinstance(report, Decision):
        return printable("\n".join(_decision(report)))
    if isinstance(report, Scorecard):
        return printable(format_scorecard(report))
    raise MachineError(f"A {type(report).__name__} is no report. Give the result of a suite, a matrix or a comparison.")


def _suite(report: Report) -> list[str]:
    rows = [(f"  {name}", mean) for name, mean in criteria_rows(report)]
    if report.groups:
        rows = [(group.title, with_error(group.mean, group.stderr)) for group in report.groups]
    elif report.mean is not None and report.pass_rate_interval:
        low, high = report.pass_rate_interval
        rows.insert(0, ("mean", with_error(report.mean, report.stderr)))
        rows.append(
            ("pass rate", f"{report.pass_rate:.1%}" + f" (95% interval {low:.1%} to {high:.1%})" * report.is_fair)
        )
    for score, name, value in metric_rows(report):
        rows += [(score, "")] * bool(score) + [(f"  {name}", value)]
    rows += [(name, with_interval(report, name)) for name in headline_metrics(report)]
    unknown = f"unknown for {', '.join(report.unpriced)}" if report.unpriced else None
    rows += [
        *([("interval", interval)] if (interval := samples.interval(report)) else []),
        *labels.score_facts(report.corrected),
        ("runs", samples.runs_made(report)),
        ("cost", unknown or format_money(report.agent_cost + report.judge_cost)),
        *([("saved", saved)] if (saved := savings(report.saved)) else []),
        *((plural(count, "error"), cause) for cause, count in report.error_causes.items()),
    ]
    title = " · ".join(filter(None, (f"{report.machine} {report.version}", report.model, report.program)))
    why = filter(None, [samples.why_it_stopped(report)])
    return [title, *_aligned(rows), *why, *report.warnings, *[samples.ECHO] * is_placeholder(report.harness)]


def _decision(decision: Decision) -> list[str]:
    changes: list[tuple[str, Decision | CriterionChange]] = [("score", decision)]
    changes += [(f"  {name}", change) for name, change in decision.criteria.items()]
    rows = [
        (
            label,
            f"{one.live_mean:.3f} → {one.candidate_mean:.3f}  {with_error(one.difference, one.stderr, signed=True)}",
        )
        for label, one in changes
        if one.difference is not None
    ]
    return [f"live → candidate, on {plural(decision.paired_cases, 'case')}", *_aligned(rows), decision.reason]


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    return [f"{label:<{width}}  {value}".rstrip() for label, value in rows]


class FellShort(MachineError):
    """A suite finished below a threshold or a baseline that it was given."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(" ".join(findings.shortfalls))
        self.findings = findings


class CandidateHandle:
    def __init__(self, work: Work, candidate: Candidate) -> None:
        self._work = work
        self._machine = candidate.machine
        self.id = candidate.id

    def status(self) -> Candidate:
        return self._work.client.service.versions.candidate(self.id)

    @property
    def report(self) -> Decision:
        """Give the gate's decision on the held-out cases."""
        candidate = self.status()
        if candidate.decision is None:
            raise MachineError(f"Candidate {self.id} is not fully measured. See: machine watch {candidate.job}")
        return candidate.decision

    def commit(self, **options: Any) -> Version:
        """Make it the live version, and write its files. The gate holds unless `force`, which is recorded."""
        moved, _ = self._work.perform(
            request_of(CommitVersion, {**options, "name": self._machine, "candidate": self.id})
        )
        return cast(Version, moved.version)


class JobHandle(Generic[Result]):
    def __init__(self, work: Work, id: str, notices: Sequence[str] = (), request: Options | None = None) -> None:
        """`request` is the one that started or resumed the job, if this program made it."""
        self._work = work
        self._request = request
        self.id = id
        self.notices = list(notices)
        self.findings: Findings | None = None
        if request:
            work.jobs.add(id)

    def __await__(self) -> Generator[Any, None, Result]:
        """Awaiting is `wait`, but leaves the event loop free. Cancelling the task leaves the job running."""
        import asyncio

        while not (yield from asyncio.to_thread(self.status).__await__()).at_rest:
            yield from asyncio.sleep(_POLL_SECONDS).__await__()
        return (yield from asyncio.to_thread(self.wait).__await__())

    def status(self) -> Job:
        return self._work.client.service.jobs.get(self.id)

    def follow(self, on_progress: Callable[[Job], None]) -> Job:
        """Wait until it comes to rest, in whatever state, and tell each look at it."""
        return self._work.client.wait(self.id, on_progress)

    def wait(self) -> Result:
        """Give what it ended with, after a suite's checks. A part is never passed off as the whole."""
        job = self._work.client.wait(self.id)
        self._work.jobs.discard(self.id)
        if job.status != "done":
            raise Unfinished(job)
        if self._request:
            self.findings = self.findings or check_suite(self._work.client, job)
        if self.findings and self.findings.shortfalls:
            raise FellShort(self.findings)
        result = self.result()
        assert result is not None
        return result

    def result(self) -> Result | None:
        """Give the result without waiting. An unfinished suite gives its report so far."""
        result: Result | None = self._work.client.service.jobs.result(self.id).parsed()
        return result

    def runs(self) -> Iterator[RunDetail]:
        """Give each run of a suite, or of a matrix's suites, whole and with its scorecards. This does not wait."""
        service = self._work.client.service
        return (run for suite in suites_of(service, self.status()) for run in details(service, suite))

    def to_pandas(self) -> Any:
        """Wait until it comes to rest, and give a row for each run, as `machine results` writes them."""
        pandas, client = extra("pandas", "pandas"), self._work.client
        return pandas.DataFrame(as_columns(rows_of(client.service, suites_of(client.service, client.wait(self.id)))))

    def events(self) -> Iterator[Event]:
        """Yield them from the job's start until it comes to rest."""
        cursor = 0
        while True:
            was_at_rest = self.status().at_rest
            page = self._work.client.service.team.events(self.id, cursor, MAX_PAGE)
            yield from page.items
            cursor = page.items[-1].id if page.items else cursor
            if page.next is None:
                if was_at_rest:
                    return
                time.sleep(_POLL_SECONDS)

    def pause(self) -> Job:
        """Start no new work. It does not wait for the calls in flight."""
        return self._work.client.service.jobs.pause(self.id)

    def cancel(self) -> Job:
        """Make no new calls, and wait for those in flight, which are paid for."""
        client = self._work.client
        return client.wait(client.service.jobs.cancel(self.id).job)

    def resume(self, **options: Any) -> "JobHandle[Result]":
        """Go on with what is unfinished, and retry what errored. It takes the options of `machine resume`."""
        request = request_of(Resume, {**options, "job": self.id})
        self._work.perform(request)
        self._work.jobs.add(self.id)
        self._request, self.findings = self._request or request, None
        return self

    def candidate(self) -> CandidateHandle | None:
        """Wait, and give the candidate that it made, if it made one."""
        self.wait()
        found = self._work.client.service.versions.candidates(job=self.id, limit=1).items
        return CandidateHandle(self._work, found[0]) if found else None

    def write_child(self: "JobHandle[Specialized]") -> list[str]:
        """Wait for `specialize`, and write the child into the workspace. Return the paths that changed."""
        result = self.wait()
        return write_child(self._work.client.workspace, self.status(), result)

    def write_cases(self: "JobHandle[Drafted]") -> Added:
        """Wait for `draft_cases`, and add the cases to their file."""
        result = self.wait()
        return add_drafted(self._work.client, self.status(), result, getattr(self._request, "out", None))
