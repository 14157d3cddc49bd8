"""The hidden tests of a case without an environment run in a fresh folder, on the files that a run left."""

from collections.abc import Mapping
from functools import partial

from machine_core.records.case import Case
from machine_core.records.faults import GraderFault
from machine_core.records.files import tree_problem
from machine_core.sandbox.protocol import Sandboxes
from machine_core.sandbox.test_runners.planted import RIGGED, Plants, is_rigged
from machine_core.sandbox.test_runners.project import hidden_test_command, is_test_file, overlaid, project_under_test
from machine_core.sandbox.test_runners.run_tests import RunnerResult, Verdict, missing_package, run_tests
from machine_core.sandbox.test_runners.shared_files import is_shared, tests_put_back


def as_tested(case: Case, work: Mapping[str, str]) -> dict[str, str]:
    """Give `work` with all that decides the verdict put back, even where that is only a part of a file."""
    files = project_under_test(case, work)
    for path in filter(is_shared, files):
        before = case.files.get(path, "")
        files[path] = tests_put_back(path, files[path], before, case.solution.get(path, before))
    return files


def grade_files(case: Case, left: Mapping[str, str], sandboxes: Sandboxes, timeout: float) -> Verdict:
    """Raise `GraderFault` or `MissingProgram` where the tests say nothing of the work."""
    test = hidden_test_command(case)
    if problem := tree_problem(case.hidden):
        raise GraderFault(f"The case's hidden tests cannot be written: {problem}.")

    def run_on(work: Mapping[str, str], plants: Plants | None = None) -> RunnerResult:
        files = overlaid(as_tested(case, work), case.hidden)
        files |= {path: plant(files[path]) for path, plant in (plants or {}).items()}
        return run_tests(test, files, sandboxes, timeout, goes_on=bool(plants))

    work, solution = partial(run_on, left), partial(run_on, case.files | case.solution) if case.solution else None
    if (result := work()).passed:
        tests = case.hidden or {path: text for path, text in case.files.items() if is_test_file(path, case)}
        rigged = is_rigged(tests, result, work, solution, partial(run_on, case.files))
        return Verdict(0, RIGGED) if rigged else Verdict(1, result.summary)
    package = missing_package(case, result, sandboxes)
    if package and not (solution and solution().passed):  # which may do without it
        raise GraderFault(f"The hidden tests need the package {package!r}. Install it where tests run.")
    return Verdict(0, result.summary, result.output)
