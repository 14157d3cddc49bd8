"""This runs in the sandbox as `python -c SOURCE REPORT RUNNER ARGS...`, and writes down what the runner found.

The report is written only when the runner has been through all its tests, so an early exit leaves none.
An environment's Python may be as old as 3.6.
"""

import sys

sys.path[:] = filter(None, sys.path)  # the project must not supply the runner

import json  # noqa: E402
import os  # noqa: E402
import runpy  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402
from typing import Any  # noqa: E402

outcomes: "dict[str, str]" = {}  # of each test, by its name


def note(name: str, outcome: str) -> None:
    if outcomes.get(name) != "failed":
        outcomes[name] = outcome


def write(report: Path) -> None:
    report.write_text(json.dumps({"tests": list(outcomes.items())}))


def run_unittest(report: Path, args: "list[str]") -> None:
    import unittest

    run = unittest.TextTestRunner.run

    def note_test(test: Any, outcome: str) -> None:
        """A subtest counts for its test."""
        test = test.test_case if type(test).__name__ == "_SubTest" else test
        note(str(test), outcome)

    class Result(unittest.TextTestResult):
        def addSuccess(self, test: unittest.TestCase) -> None:
            super().addSuccess(test)
            note_test(test, "passed")

    def run_and_report(runner: Any, tests: Any) -> Any:
        if report.exists():
            report.unlink()
        runner.failfast = False
        result = run(runner, tests)
        found = {
            "passed": result.expectedFailures,
            "skipped": result.skipped,
            "failed": result.failures + result.errors + [(test, "") for test in result.unexpectedSuccesses],
        }
        for outcome, pairs in found.items():
            for test, _ in pairs:
                note_test(test, outcome)
        if not result.shouldStop or found["failed"]:
            write(report)
        return result

    runner: Any = unittest.TextTestRunner
    runner.run, runner.resultclass = run_and_report, Result
    if args[0] == "-m":
        sys.argv, sys.path[:0] = ["python -m unittest", *args[2:]], [str(Path.cwd())]
        unittest.main(module=None)
    else:
        sys.argv, sys.path[:0] = args, [str(Path(args[0]).resolve().parent)]
        runpy.run_path(args[0], run_name="__main__")


def run_pytest(report: Path, args: "list[str]", has_own_plugins: bool = False) -> None:
    try:
        import pytest
    except ImportError:
        sys.exit(127)

    class _Outcomes:
        ended = 0

        def pytest_collectreport(self, report: Any) -> None:
            if not report.passed:
                note(report.nodeid, report.outcome)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or not report.passed:
                note(report.nodeid, "passed" if report.skipped and hasattr(report, "wasxfail") else report.outcome)
            self.ended += report.when == "teardown"

        def pytest_sessionfinish(self, session: Any) -> None:
            if self.ended == session.testscollected or "failed" in outcomes.values():
                write(report)

    sys.path.insert(0, str(Path.cwd()))
    if not has_own_plugins:  # the verdict must not depend on what a worker has installed
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    end = args.index("--") if "--" in args else len(args)
    args[end:end] = ["--maxfail=0", "--continue-on-collection-errors"]
    sys.exit(pytest.main(args, plugins=[_Outcomes()]))


if __name__ == "__main__":
    _, report_name, runner_name, *runner_args = sys.argv
    runners: Any = {
        "unittest": run_unittest,
        "pytest": run_pytest,
        "own-pytest": partial(run_pytest, has_own_plugins=True),
    }
    runners[runner_name](Path(report_name).resolve(), runner_args)
