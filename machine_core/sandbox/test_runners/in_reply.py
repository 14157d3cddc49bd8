"""A case in HumanEval's form tests the code in a reply. It becomes a small project, which is tested as any other."""

import re
from functools import partial
from pathlib import Path

from machine_core.records.case import Case, Command
from machine_core.records.faults import GraderFault
from machine_core.records.text import excerpt, well_formed
from machine_core.sandbox.protocol import Environments, Sandboxes
from machine_core.sandbox.test_runners.in_folder import grade_files
from machine_core.sandbox.test_runners.run_tests import Verdict

REPLY_SECONDS = 10.0

_DRIVER = Path(__file__).with_name("reply_driver.py")
_REPLY = "reply.txt"
_RUNS_SOMETHING = re.compile(r"^(?:def check\(\s*\w|assert\b)", re.MULTILINE)


def flaw_in_form(case: Case) -> str | None:
    """Tests that nothing calls would pass every reply."""
    if not (name := case.metadata["entry_point"]).isidentifier():
        return f"Its entry_point, {excerpt(name, 40)!r}, is not the name of a Python function."
    if not _RUNS_SOMETHING.search(case.metadata["test"]):
        return "Its test must be Python that defines check(candidate), or that has asserts outside any function."
    return None


def sandboxes_for(case: Case, plain: Sandboxes, environments: Environments | None) -> Sandboxes:
    return partial(environments.open, case.environment) if case.environment and environments else plain


def grade_reply(case: Case, reply: str, sandboxes: Sandboxes) -> Verdict:
    if flaw := flaw_in_form(case):
        raise GraderFault(flaw)
    given = case.metadata
    # The prompt stays in the metadata if a template has made the input.
    problem = {"prompt.txt": str(given.get("prompt", case.input)), "name.txt": given["entry_point"]}
    project = Case(
        id=case.id,
        input=case.input,
        files=problem,
        hidden={"test_reply.py": _DRIVER.read_text(encoding="utf-8"), "tests.txt": given["test"]},
        hidden_test=Command(command="python", args=["-m", "unittest", "test_reply"]),
    )
    return grade_files(project, problem | {_REPLY: well_formed(reply)}, sandboxes, REPLY_SECONDS)


def flaw_in_tests(case: Case, sandboxes: Sandboxes) -> str | None:
    """Give the reason to discard the case, if there is one."""
    if not isinstance(solution := case.metadata.get("canonical_solution"), str):
        return "It has no reference solution. Add `canonical_solution`."
    if (verdict := grade_reply(case, solution, sandboxes)).score < 1:
        return f"The tests fail on the reference solution: {verdict.summary}.\n{verdict.output}".strip()
    empty = f"def {case.metadata['entry_point']}(*arguments, **keywords): pass"
    return "The tests pass on a function that does nothing." if grade_reply(case, empty, sandboxes).score else None
