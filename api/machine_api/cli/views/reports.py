"""These views show what a suite would cost, and the report of a suite or of a family."""

from collections.abc import Callable, Iterator
from heapq import nsmallest
from itertools import islice
from textwrap import indent

from machine_api import formats, samples, verdicts
from machine_api.cli import colours
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.service.records import Job, every
from machine_core.jobs.report import CaseResult, Report, Spread, counted
from machine_core.jobs.suite import FamilyReport, pooled_figures
from machine_core.models.registry import is_placeholder
from machine_core.records.money import to_dollars
from machine_core.records.text import excerpt, plural

MOST_CASES = 40
CASES_WHEN_FOLDED = 10
MOST_REASONS = 50


def suite(shell: Shell, job: Job, report: Report, verbose: bool) -> Shown:
    """The report holds only its first page of cases."""

    def cases() -> Iterator[CaseResult]:
        yield from report.cases
        has_more = report.sample or job.planned > report.trials * len(report.cases)
        if job.status == "done" and has_more and not report.regraded:
            yield from every(lambda cursor: shell.service.jobs.later_cases(job.job, cursor))

    terminal = shell.terminal
    title = f"{report.machine} {report.version}", report.called_models, report.program
    terminal.heading(" · ".join(filter(None, title)))
    if report.groups:
        rows = ([one.title, f"{one.cases:,}", formats.with_error(one.mean, one.stderr)] for one in report.groups)
        terminal.table(["~runs of", ">cases", ">mean"], rows)
    elif report.graded and not report.unscaled:
        _cases(terminal, cases)
        terminal.line()
        terminal.table(["criterion", ">mean"], formats.criteria_rows(report))
    if metrics := formats.metric_rows(report, folded=not verbose):
        if report.criteria:
            terminal.line()
        terminal.table(["~the task's score", "~metric", ">value"], metrics)
        if (more := len(report.metrics) - len(metrics)) > 0:
            terminal.line(styled(f"And {plural(more, 'more metric')}. -v and --json have all.", "dim"))
    if report.metrics and not report.task_scores:
        _metrics(terminal, report, verbose)
    if report.failures:
        from machine_api.cli.views.failures import largest_causes

        largest_causes(terminal, report.failures, job.job)
    terminal.line()
    styles = {"mean": "bold", "pass rate": "bold", "runs": "" if report.is_complete else "yellow"}
    facts = [*verdicts.suite_facts(job, report), ("job", job.job)]
    terminal.facts((name, styled(words, styles.get(name, ""))) for name, words in facts)
    if why := samples.why_it_stopped(report):
        terminal.line(styled(why, "" if report.sample and report.sample.precision_reached else "yellow"))
    for errors in counted(report.error_causes):
        terminal.line(styled(errors, "red"))
    for warning in report.warnings:
        terminal.line(styled(warning, "yellow"))
    if is_placeholder(report.harness):
        terminal.line(styled(samples.ECHO, "yellow"))
    if verbose and not shell.as_json:
        _reasons(shell, job, report)
    costs = {f"{name}_usd": to_dollars(getattr(report, name)) for name in ("agent_cost", "judge_cost")}
    document = {**report.model_dump(), "cases": cases(), **costs, "warnings": report.warnings} if shell.as_json else {}
    lacks_its_mean = bool(report.unscaled and report.sample)
    return Shown(document, refused="loop_failed_at_start" in report.symptoms or not report.planned or lacks_its_mean)


def _cases(terminal: Terminal, cases: Callable[[], Iterator[CaseResult]]) -> None:
    shown = list(islice(cases(), MOST_CASES + 1))
    if is_folded := len(shown) > MOST_CASES:
        shown = nsmallest(CASES_WHEN_FOLDED, (case for case in cases() if case.scores), key=lambda case: case.mean or 0)
    terminal.table(["case", "~input", ">passed", ">mean"], map(_case_row, shown))
    if is_folded:
        always, sometimes, never = spread = Spread.of(cases())
        lowest = f"These are the lowest {len(shown)} of {sum(spread):,} cases"
        passed = f"{always:,} always passed, {sometimes:,} sometimes, {never:,} never"
        terminal.line(styled(f"{lowest}: {passed}. --json has all.", "dim"))


def _metrics(terminal: Terminal, report: Report, verbose: bool) -> None:
    from machine_api.metric_formats import metric_tables

    tables = metric_tables(report, folded=not verbose)
    for table in tables:
        terminal.heading(table.title)
        terminal.table(table.columns, table.rows)
        if table.note:
            terminal.line(styled(table.note, "dim"))
    if tables != metric_tables(report):
        terminal.line(styled("-v and --json have every class and pair.", "dim"))


def _case_row(case: CaseResult) -> list[Cell]:
    return [
        excerpt(case.id, 24),
        excerpt(case.input, 44),
        f"{case.passed}/{len(case.scores)}",
        colours.score(case.mean),
    ]


def _reasons(shell: Shell, job: Job, report: Report) -> None:
    terminal, runs = shell.terminal, shell.service.runs
    imperfect = every(lambda cursor: runs.find(job=job.job, imperfect=True, cursor=cursor))
    shown = list(islice((run for run in imperfect if run.status not in ("paused", "running")), MOST_REASONS))
    for run in sorted(shown, key=lambda run: (run.case_id or "", run.trial)):
        terminal.heading(f"{excerpt(run.case_id or '')} trial {run.trial} (run {run.id}): {excerpt(run.input, 60)}")
        if run.stop_reason not in (None, "finished"):
            terminal.line(styled(f"  stopped: {run.stop_reason}", "yellow"))
        if run.error:
            terminal.line(styled(f"  {run.status}: {run.error}", "red"))
        for scorecard in runs.get(run.id).scorecards[:1]:
            for name, score in scorecard.scores.items():
                if score.value < 1:
                    terminal.line("  ", colours.score(score.value), f" {name}: {excerpt(score.reason, 600)}")
            for name, words in scorecard.unscaled.items():
                terminal.line("  ", colours.UNSCALED, f" {name}: {excerpt(words, 600)}")
            for trace in scorecard.tracebacks.values():
                terminal.line(styled(indent(trace, "  "), "dim"))
    if len(shown) == MOST_REASONS:
        terminal.line(styled(f"\nFor more: machine runs --job {job.job} --imperfect", "dim"))
    if cut_off := report.stop_reasons.get("cut_off"):
        advice = "Try a lower --effort, or raise the machine's max_output_tokens."
        terminal.line(styled(f"\n{plural(cut_off, 'run')} cut off at the output limit. {advice}", "yellow"))


def family(shell: Shell, job: Job, result: FamilyReport | None, verbose: bool) -> Shown:
    jobs = shell.service.jobs
    members = sorted(every(lambda cursor: jobs.find(parent=job.job, cursor=cursor)), key=lambda child: child.machine)
    reports: list[Report] = [jobs.result(child.job).parsed() for child in members]
    documents = [suite(shell, one, jobs.result(one.job, paged=True).parsed(), verbose).document for one in members]
    if result and result.inherited:
        shell.terminal.heading(f"{job.machine}'s criteria across the family")
        rows: list[list[Cell]] = [
            [name, *(colours.score(f.by_machine.get(name)) for f in result.inherited.values())]
            for name in result.reports
        ]
        overall = ["all", *(formats.with_error(figure.mean, figure.stderr) for figure in result.inherited.values())]
        shell.terminal.table(["machine", *(f">{name}" for name in result.inherited)], [*rows, overall])
        shell.terminal.line(f"\n{formats.money(job.spent, job.unpriced)} in all.")
    return Shown(
        {
            **{count: sum(getattr(report, count) for report in reports) for count in ("graded", "passed", "reused")},
            **pooled_figures(reports),
            "criteria": {name: figure.mean for name, figure in result.inherited.items()} if result else {},
            "inherited": result and result.inherited,
            "suites": documents,
        }
    )
