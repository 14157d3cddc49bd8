"""A suite's runs as files for other programs: JUnit XML, CSV and JSON Lines."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from machine_api.service import Service
from machine_core.jobs.report import Report, RunSummary
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import to_dollars
from machine_core.records.spreadsheets import write_csv
from machine_core.records.text import excerpt, printable
from machine_workers.store.database.pages import every
from machine_workers.store.scheduling.progress import Job

_COLUMNS = (
    *("run", "machine", "version", "model", "case", "trial", "status", "stop_reason", "error", "score", "passed"),
    *("input", "expected", "output", "input_tokens", "output_tokens", "cost_usd", "judge_cost_usd", "seconds"),
)
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


class Suite(NamedTuple):
    job: str
    report: Report


def suites_of(service: Service, job: Job) -> list[Suite]:
    """Its own, or those of a family's machines."""
    members = [job] if job.kind == "suite" else every(lambda cursor: service.jobs.find(parent=job.job, cursor=cursor))
    suites = [Suite(member.job, service.jobs.result(member.job).parsed()) for member in members]
    return sorted(suites, key=lambda suite: suite.report.machine)


def require_writable(junit: Path | None, out: Path | None) -> None:
    """Before the suite is paid for."""
    if out and out.suffix.lower() not in (".csv", ".jsonl"):
        raise MachineError(f"--out {out}: end its name in .csv or .jsonl.")
    for path in filter(None, (junit, out)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise MachineError(f"Cannot write {path}. Name another file.")


def write_runs(service: Service, suites: Sequence[Suite], path: Path) -> None:
    """One row a run."""
    rows = (_row(service, run) for suite in suites for run in _runs(service, suite))
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
            return
        criteria = dict.fromkeys(name for suite in suites for name in suite.report.criteria)
        columns = [*_COLUMNS, *(f"{field}.{name}" for name in criteria for field in ("scores", "reasons"))]
        write_csv(file, columns, map(_flat, rows))


def _runs(service: Service, suite: Suite) -> Iterator[RunSummary]:
    places = {case.id: place for place, case in enumerate(suite.report.cases)}
    found = every(lambda cursor: service.runs.find(job=suite.job, cursor=cursor, limit=MAX_PAGE))
    return iter(sorted(found, key=lambda run: (places.get(run.case_id or "", 0), run.trial)))


def _row(service: Service, run: RunSummary) -> dict[str, Any]:
    detail = service.runs.get(run.id)
    whole = detail.run or run
    return {
        "run": run.id,
        "case": run.case_id,
        **{name: getattr(run, name) for name in _COLUMNS if name in RunSummary.model_fields},
        "input": whole.input,
        "expected": detail.run.expected if detail.run else None,
        "output": whole.output,
        "input_tokens": run.usage.prompt,
        "output_tokens": run.usage.output,
        "cost_usd": None if run.unpriced else to_dollars(run.cost),
        "judge_cost_usd": None if run.judge_unpriced else to_dollars(run.judge_cost),
        "seconds": round(run.model_seconds + run.tool_seconds, 3),
        "scores": run.scores,
        "reasons": {name: score.reason for card in detail.scorecards[:1] for name, score in card.scores.items()},
    }


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    by_criterion = {f"{field}.{name}": value for field in ("scores", "reasons") for name, value in row[field].items()}
    expected = json.dumps(row["expected"]) if isinstance(row["expected"], list | dict) else row["expected"]
    return {**row, **by_criterion, "expected": expected}


def write_junit(service: Service, suites: Sequence[Suite], path: Path) -> None:
    """One test a trial. A run that did not pass is a failure, and one without a score is an error."""
    root = Element("testsuites")
    for suite in suites:
        machine = suite.report.machine
        element = SubElement(root, "testsuite", name=machine)
        element.extend(_test(service, run) for run in _runs(service, suite))
        if missing := suite.report.planned - len(element):
            test = SubElement(element, "testcase", classname=machine, name="trials without a run")
            SubElement(test, "error", message=f"{missing:,} of {suite.report.planned:,} trials have no run.")
    for element in (root, *root):
        for count, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            element.set(count, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _test(service: Service, run: RunSummary) -> Element:
    name, seconds = _xml(f"{run.case_id} trial {run.trial}"), f"{run.model_seconds + run.tool_seconds:.3f}"
    test = Element("testcase", classname=run.machine, name=name, time=seconds)
    if run.score is None:
        SubElement(test, "error", message=_xml(run.error or f"The run is {run.status}."))
    elif not run.passed:
        scores = service.runs.get(run.id).scorecards[0].scores
        missed = {name: score for name, score in scores.items() if score.value < 1}
        reasons = [f"{name} {score.value:g}: {excerpt(score.reason, 2000)}" for name, score in missed.items()]
        failure = SubElement(test, "failure", message=_xml(f"Did not meet: {', '.join(missed)}"))
        failure.text = _xml("\n".join([*reasons, f"input: {run.input}", f"output: {run.output}", f"run: {run.id}"]))
    return test


def _xml(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))
