"""Telling a package that the worker lacks from a module that the run failed to write."""

import re
from pathlib import PurePosixPath

from machine_core.records.case import Case
from machine_core.sandbox.protocol import Sandboxes
from machine_core.sandbox.test_runners.run_tests import RunnerResult

_MOST_NAMES = 5
_CAN_IMPORT = 'python -P -c "import $0" || node -e "require.resolve(process.argv[1])" "$0"'


def missing_package(case: Case, outcome: RunnerResult, sandboxes: Sandboxes) -> str | None:
    """The code under test may forge the output, so the case's own files must need it, and we must miss it too."""
    files = [*case.files.items(), *case.solution.items(), *case.hidden.items()]
    own = {PurePosixPath(part).stem for path, _ in files for part in path.split("/")}
    needed = [
        name
        for name in sorted(outcome.not_found - own)
        if not re.search(rf"\b{name}(\.py\b|/)", case.input) and any(_imports(text, name) for _, text in files)
    ]
    if not needed:
        return None
    with sandboxes({}) as sandbox:
        return next(
            (name for name in needed[:_MOST_NAMES] if sandbox.exec("sh", ["-c", _CAN_IMPORT, name]).exit_code), None
        )


def _imports(source: str, name: str) -> bool:
    python = rf"^[ \t]*(from|import( [\w., ]{{1,200}},)?) +{name}\b"
    quoted = rf"""(from|import|require|importorskip)[ (]+["']{name}["'/.]"""
    return re.search(f"{python}|{quoted}", source, re.MULTILINE) is not None
