"""A suite's trials are written as JUnit XML, which CI systems show as tests."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from machine_api.service import Service
from machine_api.workspace.suite_files import Suite, runs_of
from machine_core.jobs.report import RunSummary, range_remedy
from machine_core.records.text import excerpt, printable

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def write_junit(service: Service, suites: Sequence[Suite], path: Path) -> None:
    """Write a test for each trial. A run that did not pass is a failure, and one without a score is an error."""
    root = Element("testsuites")
    for suite in suites:
        machine = suite.report.machine
        element = SubElement(root, "testsuite", name=machine)
        element.extend(_test(service, run) for run in runs_of(service, suite))
        if missing := suite.report.planned - len(element):
            test = SubElement(element, "testcase", classname=machine, name="trials without a run")
            SubElement(test, "error", message=f"{missing:,} of {suite.report.planned:,} trials have no run.")
    for element in (root, *root):
        for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            element.set(name, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _test(service: Service, run: RunSummary) -> Element:
    test = Element("testcase", classname=run.machine, name=_xml(f"{run.case_id} trial {run.trial}"))
    if run.latency is not None:
        test.set("time", f"{run.latency:.3f}")
    if run.status == "graded" and run.unscaled:
        SubElement(test, "error", message=_xml(range_remedy(run.unscaled)))
    elif run.score is None:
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
