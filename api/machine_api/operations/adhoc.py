"""With --grader, a machine is made on the spot around that grader."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from machine_api.client import Client
from machine_core.cases.decoding import read_text
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import DEFAULT_MODEL
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, revised
from machine_core.records.case import Case, CaseLocation
from machine_core.records.errors import MachineError

GraderName = Literal["choice", "number", "math", "exact", "contains", "label", "valid_json", "called", "judge", "tests"]

ADHOC = "adhoc"
_DO_THE_TASK = """\
Do the task that you are given, with your tools. Nobody will answer a question, so decide for yourself and keep going.

Tests that you cannot see will check the state that you leave this computer in. What you say counts for nothing.

- Look around first. A path may be absolute, or relative to the working folder.
- Follow the task exactly where it names a file, a format or a port.
- If it reports a bug or asks for a feature, change the project's source so that the general case works, and keep what
  works today. Never weaken a test, and remove your scratch files.
- Start a server in the background, with its output sent to a file.
- Run what you made, and mend what fails.

When the work is done, end with a short report."""
_WRITE_THE_CODE = "Write the Python function. Reply with the whole of it, and its imports, in one code block."
# Each grader's code, and the instructions that ask for what it reads.
_GRADERS: dict[GraderName, tuple[str, str]] = {
    "choice": ("choice()", 'Answer the question. End with "Answer: " and the letter of your choice.'),
    "number": ("number()", 'Solve the problem. End with "Answer: " and the number.'),
    "math": ("number(symbolic=True)", "Solve the problem. Put your final answer in \\boxed{}."),
    "exact": ("exact()", "Reply with the answer alone."),
    "contains": ("contains()", "Answer the question."),
    "label": ("label({labels!r})", "Classify the input. Reply with one of these labels, and nothing else:\n\n{labels}"),
    "valid_json": ("valid_json()", "Reply with JSON alone."),
    "called": ("called()", ""),
    "judge": ("judge()", "You are a helpful assistant."),
    "tests": ("hidden_tests()", _DO_THE_TASK),
}
_SOURCE = """\
from machine_core import *
{imports}
machine = define_machine(
    name={name!r},
    intent={intent!r},
    instructions=instructions_from(__file__),
    model={model!r},
    rubric={{{criterion!r}: Criterion({description!r})}},
    evaluator={{{criterion!r}: {grader}}},
{settings})
"""
_ANSWERING = {
    "intent": "Answer what is asked.",
    "criterion": "correct",
    "description": "The reply does what was asked, correctly. It agrees with any expected answer.",
}
_RESOLVING = {"intent": "Do the task.", "criterion": "resolved", "description": "The work passes the hidden tests."}
_DEV_TOOL_FILES = ("commands.py", "files.py")
_DEV_TOOL_IMPORTS = "from .commands import command_tool\nfrom .files import FILE_TOOLS\n"
# A benchmark's task may take a hundred steps, and an install or a build several minutes.
_DEV_TOOL_SETTINGS = """\
    tools=[*FILE_TOOLS, command_tool(usual_seconds=600, lists_changes=False)],
    max_steps=250,
    drop_old_results=True,
"""


Grader = Annotated[
    GraderName | None, Field(description="Grade with this built-in grader, so that you need no machine of your own.")
]


def adhoc(
    grader: GraderName,
    model: str | None,
    instructions: str | None = None,
    agent: Sequence[str] = (),
    cases: Sequence[Case] = (),
) -> Loaded:
    """Make a machine around a grader. To work on files it has the tools of `dev`, unless `agent` is given."""
    code, usual = _GRADERS[grader]
    if grader == "label":
        from machine_core.grading.labels import labels_in

        labels = labels_in(cases)
        code, usual = code.format(labels=labels), usual.format(labels="\n".join(labels))
    works_on_files = grader == "tests" and not _test_replies(cases)
    if grader == "tests" and not works_on_files:
        usual = _WRITE_THE_CODE
    files, imports, settings = {INSTRUCTIONS_FILE: instructions or usual}, "", ""
    if agent:
        settings = f"    agent=command({[*agent]!r}),\n"
    elif works_on_files:
        from machine_api.workspace.scaffold import shipped_machines

        files |= {name: read_text(shipped_machines() / "dev" / name) for name in _DEV_TOOL_FILES}
        imports, settings = _DEV_TOOL_IMPORTS, _DEV_TOOL_SETTINGS
    purpose = _RESOLVING if grader == "tests" else _ANSWERING
    files[MACHINE_FILE] = _SOURCE.format(
        name=ADHOC, model=model or DEFAULT_MODEL, grader=code, imports=imports, settings=settings, **purpose
    )
    return load_snapshot(revised(Snapshot(machine=ADHOC, files={}), files))


def _test_replies(cases: Sequence[Case]) -> bool:
    if len(kinds := {case.tests_reply for case in cases if case.has_hidden_tests}) > 1:
        raise MachineError("Some of these cases test a reply, and others test files. Put each kind in its own file.")
    return True in kinds


def adhoc_again(client: Client, grader: GraderName, model: str | None, job: str | None, file: Path | None) -> Loaded:
    """Make it to grade stored runs. The labels are those of `file`, or else of the file that the runs' suite read."""
    if grader != "label":
        return adhoc(grader, model)
    workspace, me = client.workspace, client.service.team.me().name
    used = next(iter(client.service.grading.case_sets(workspace.project, ADHOC, job)), None)
    location = used.location if used else CaseLocation()
    if not file and job and used and used.member == me and location.file:  # A teammate's job may name any file.
        file = workspace.root / location.file
    if not file:
        raise MachineError("--grader label takes its labels from a file of cases. Name it with --cases FILE.")
    return adhoc(grader, model, cases=workspace.cases(ADHOC, file, **location.reading))
