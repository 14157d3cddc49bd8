"""A report's short form is GitHub's Markdown, for a pull request. Every text is escaped, whoever wrote it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from machine_api import formats, labels, readings, samples, verdicts
from machine_api.dashboard.reports.redaction import Redactor
from machine_api.dashboard.reports.subjects import (
    DiffSubject,
    FamilySubject,
    GateSubject,
    MatrixSubject,
    Subject,
    SuiteSubject,
)
from machine_api.metric_formats import with_interval
from machine_core.jobs.failures import FailureGroup
from machine_core.jobs.matrix import why_unranked
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural

_MOST_ROWS, _MOST_CASES, _MOST_CAUSES, _MOST_NOTICES = 25, 5, 5, 6
_LONGEST_CELL, _LONGEST_NOTICE, _LONGEST_VERDICT = 300, 500, 4000
_CAUSE_COLUMNS = ("Why runs fail", ">Runs", ">Share")

# GitHub makes mentions, references, links and emoji of such words even when they are escaped, but not inside code.
_LIVE_WORD = re.compile(r"[@#]|:\S|www\.|\bgh-\d|\b(?=\d*[a-f])[0-9a-f]{7,40}\b|\$\D", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]>&~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=]+(?: |$)))")


def escaped(text: str) -> str:
    """Give a text as one line of Markdown that shows just those characters. No tag can open in it, even as code."""
    words = ("&lt;".join(map(_inert, word.split("<"))) for word in text.split())
    return _BLOCK_START.sub(r"\g<0>\\", " ".join(words))


def _inert(word: str) -> str:
    if not _LIVE_WORD.search(word):
        return _MARKUP.sub(r"\\\g<0>", word)
    ticks = "`" * (max(map(len, re.findall("`+", word)), default=0) + 1)
    return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"


def as_markdown(subject: Subject, redact: Redactor) -> str:
    return "\n\n".join(filter(None, _Writer(redact).report(subject))) + "\n"


class _Writer:
    """Each method yields blocks of Markdown."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact

    def line(self, text: str, most: int = _LONGEST_NOTICE) -> str:
        return escaped(excerpt(self._redact(text), most))

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[str]], most: int = _MOST_ROWS) -> str:
        """A column named `>x` is set to the right."""

        def row(cells: Iterable[str]) -> str:
            return "| " + " | ".join(self.line(cell, _LONGEST_CELL).replace("|", "\\|") for cell in cells) + " |"

        if not (body := list(rows)):
            return ""
        rule = "|" + "".join("--:|" if column.startswith(">") else "---|" for column in columns)
        more = [f"\nAnd {len(body) - most:,} more."] if body[most:] else []
        return "\n".join([row(column.removeprefix(">") for column in columns), rule, *map(row, body[:most]), *more])

    def report(self, subject: Subject) -> Iterator[str]:
        yield f"### {self.line(subject.title)}"
        yield from self.verdict(subject)
        match subject:
            case SuiteSubject():
                yield from self.suite(subject)
            case FamilySubject():
                yield from self.family(subject)
            case MatrixSubject():
                yield from self.matrix(subject)
            case DiffSubject():
                yield from self.diff(subject)
            case GateSubject():
                yield from self.gate(subject)
        yield from self.causes(subject)
        yield self.line(" · ".join([*subject.about, *(f"job {job.job}" for job in subject.jobs)]))

    def verdict(self, subject: Subject) -> Iterator[str]:
        verdict = subject.verdict
        yield f"**{self.line(verdict.headline + '.')}** {self.line(verdict.sentence, _LONGEST_VERDICT)}"
        yield self.notes([*subject.shortfalls, *subject.notices])

    def notes(self, notes: Sequence[str]) -> str:
        more = [f"And {plural(len(notes) - _MOST_NOTICES, 'more note')}."] if notes[_MOST_NOTICES:] else []
        return "\n".join(f"- {self.line(note)}" for note in [*notes[:_MOST_NOTICES], *more])

    def suite(self, subject: SuiteSubject) -> Iterator[str]:
        report = subject.report
        if subject.verdict.has_figures:
            yield self.table(["Criterion", ">Mean ± standard error"], formats.criteria_rows(report))
        if not is_placeholder(report.harness):
            yield self.table(["Score", "Metric", ">Value"], formats.metric_rows(report, folded=True))
            headlines = ([name, with_interval(report, name)] for name in formats.headline_metrics(report))
            yield self.table(["Metric", ">Value (95% interval)"], headlines)
        if subject.baseline:
            yield "#### Against the baseline"
            yield from self.verdict(subject.baseline)
            yield from self.diff(subject.baseline)

    def family(self, subject: FamilySubject) -> Iterator[str]:
        rows = ([job.machine, _score(report), formats.money(job.spent, job.unpriced)] for job, report in subject.suites)
        yield self.table(["Machine", ">Score", ">Spent"], rows)

    def matrix(self, subject: MatrixSubject) -> Iterator[str]:
        cells, rows = subject.table.cells, []
        is_ranked = not why_unranked(cells)
        for cell in cells:
            report, gap = cell.report, cell.from_best
            behind = gap and f"{formats.with_error(gap.difference, gap.stderr, signed=True)} (p = {gap.p_value:.2g})"
            figures = [_score(report), behind or ("best" if cell.is_best else "–")]
            graded = f"{report.graded:,} of {report.planned:,}" + ", dropped" * bool(cell.dropped_after)
            cost = verdicts.cost_a_run(report)
            rows.append(
                [cell.key, *(figures if is_ranked else ["; ".join(formats.leading_metrics(report))]), graded, cost]
            )
        columns = [">Score", ">From the best"] if is_ranked else ["The task's metrics"]
        yield self.table(["Cell", *columns, ">Graded", ">Cost a run"], rows)
        yield self.notes([f"{cell.key}: {note}" for cell in cells for note in samples.cell_notes(cell.report)[:2]])

    def diff(self, subject: DiffSubject) -> Iterator[str]:
        diff = subject.diff
        judged = readings.preference_facts(subject.preference) if subject.preference else []
        yield self.notes(
            [f"{name.capitalize()}: {text}" for name, text in (*labels.difference_facts(diff.corrected), *judged)]
        )
        if not (diff.score and subject.has_scores):
            return
        rows = [_change(name, one.before, one.after, one.difference, one.stderr) for name, one in diff.figures]
        spent = [formats.money(job.spent, job.unpriced) for job, _ in subject.sides.values()]
        yield self.table(["", ">Before", ">After", ">Difference"], [*rows, *[["Spent", *spent, ""]] * len(spent[1:])])
        inputs = [] if subject.is_held_out else ["Input"]
        broken = ([case.id, *[case.after.input] * len(inputs), case.criterion or "all"] for case in diff.regressions)
        yield self.table(["Regression", *inputs, "Criterion"], broken, _MOST_CASES)

    def gate(self, subject: GateSubject) -> Iterator[str]:
        rows, reports = [], [report for _, report in subject.sides.values()]
        for name, one in subject.decision.figures if subject.decision else ():
            limit = f" ({one.limit_note})" if one.limit_note else ""
            rows.append(_change(name + limit, one.live_mean, one.candidate_mean, one.difference, one.stderr))
        if reports[1:]:
            rows.append(["Model", *(report.model for report in reports), ""])
            rows.append(["Cost a run", *map(verdicts.cost_a_run, reports), ""])
        yield self.table(["", *(f">{name}" for name in subject.names), ">Difference"], rows)

    def causes(self, subject: Subject) -> Iterator[str]:
        found = {name: failures.groups for name, failures in subject.failures.items()}
        if len(subject.causes) > 1:
            rows = [[name, *_cause(group)] for name, groups in found.items() for group in groups[:2]]
            yield self.table(["Of", *_CAUSE_COLUMNS], rows)
            return
        largest = [group for groups in found.values() for group in groups[:_MOST_CAUSES]]
        examples = ["Example"] * any(group.examples for group in largest)
        rows = [[*_cause(group), *(f"{one.case}: {one.quote}" for one in group.examples[:1])] for group in largest]
        yield self.table([*_CAUSE_COLUMNS, *examples], rows)


def _cause(group: FailureGroup) -> list[str]:
    return [group.cause, f"{group.runs:,}", f"{group.share:.0%}"]


def _score(report: Report) -> str:
    if is_placeholder(report.harness):
        return "echo"
    if report.mean is None:
        return formats.UNSCALED if report.unscaled else "–"
    return formats.with_error(report.mean, report.stderr)


def _change(name: str, before: float, after: float, difference: float, stderr: float | None) -> list[str]:
    return [name, f"{before:.3f}", f"{after:.3f}", formats.with_error(difference, stderr, signed=True)]
