"""This module tells whether a draft is the child that was asked for. Its code is read and run only in the sandbox."""

import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from machine_core.definition.machine import inherited_instructions
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import Snapshot
from machine_core.improve.specialize import lint, probe
from machine_core.improve.specialize.draft import Brief, ChildDraft
from machine_core.improve.specialize.lint import LintReport
from machine_core.improve.specialize.probe import CheckTrial, Observations, Sample
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.messages import AssistantMessage, SystemMessage, UserMessage
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural
from machine_core.sandbox.protocol import Sandboxes

R = TypeVar("R", bound=Record)

SECONDS = 120.0

_REQUEST_FILE = "request.json"
# The sandbox shows this package wherever it is installed, but that place may not be on its Python's path.
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"
_PACKAGES = Path(__file__).parents[3]

_MOST_ERRORS = 30
_WHAT_THE_AGENT_DID = frozenset(
    {"trajectory", "messages", "replies", "output", "tool_results", "file_changes", "stop_reason"}
    | {"requests", "usage", "cost", "model_seconds", "tool_seconds", "seconds"}
)


class NoReport(Exception):
    """The process did not come to its end."""


class Request(Record):
    task: Literal["lint", "probe"]
    parent: Snapshot
    child: str | None = Field(None, description="Its name.")
    files: dict[str, str] = Field(default_factory=dict, description="The child's own.")
    samples: list[probe.Sample] = Field(default_factory=list)
    report: str = Field(default_factory=lambda: secrets.token_hex(16), description="A file name that none can guess.")

    def child_snapshot(self) -> Snapshot | None:
        if self.child is None:
            return None
        inherited = {path: data for path, data in self.parent.files.items() if not path.startswith(f"{self.child}/")}
        own = {f"{self.child}/{name}": text.encode() for name, text in self.files.items()}
        return Snapshot(machine=self.child, files=inherited | own)


def ask(sandboxes: Sandboxes, request: Request, report: type[R]) -> R:
    """Neither printed output nor an exit code is ever taken for a report."""
    with sandboxes({_REQUEST_FILE: request.model_dump_json()}) as sandbox:
        result = sandbox.exec("python", ["-P", "-c", _START, str(_PACKAGES)], timeout=SECONDS)
        try:
            return report.model_validate_json(sandbox.read(request.report))
        except (MachineError, ValidationError):
            last_line = excerpt(result.stderr.strip().rpartition("\n")[2], 300)
            how = f"did not end within {SECONDS:g} s" if result.timed_out else f"exited with {result.exit_code}"
            raise NoReport(f"the process {how}, and left no report. {last_line}".strip()) from None


def main() -> None:
    request = Request.model_validate_json(Path(_REQUEST_FILE).read_bytes())
    Path(_REQUEST_FILE).unlink()
    place, child = Path(request.report).resolve(), request.child_snapshot()
    if request.task == "lint" and child:
        report: Record = lint.examine(child)
    else:
        report = probe.observe(request.parent, child, request.samples)
    place.write_text(report.model_dump_json(), encoding="utf-8")
    os._exit(0)  # before any thread or exit hook of the child's can rewrite it


class Validation(Record):
    manifest: Manifest | None = Field(None, description="Null unless the child is valid.")
    errors: list[str] = Field(default_factory=list)
    doubts: list[str] = Field(default_factory=list)


def idle_sample(machine: Manifest, case: Case) -> Sample:
    trajectory = [SystemMessage(text=machine.instructions), UserMessage(text=case.input), AssistantMessage()]
    given = case.model_dump(include={"input", "expected", "metadata", "files"})
    return Sample(kind="did nothing", run=Run(**given, trajectory=trajectory, stop_reason="finished"))


def load_problem(parent: Snapshot, sandboxes: Sandboxes) -> str | None:
    """Say why no child of this parent could be validated, if none could."""
    try:
        return ask(sandboxes, Request(task="probe", parent=parent), Observations).load_error
    except NoReport as error:
        return str(error)


def validate(
    brief: Brief, draft: ChildDraft, parent: Snapshot, samples: Sequence[Sample], sandboxes: Sandboxes
) -> Validation:
    subject = {"parent": parent, "child": brief.child_name(draft.slug), "files": draft.files}
    errors: list[str] = []
    seen = Observations()
    try:
        findings = ask(sandboxes, Request(task="lint", **subject), LintReport)
        errors += findings.errors
        if findings.compiles:
            seen = ask(sandboxes, Request(task="probe", samples=samples, **subject), Observations)
            errors = [*problems_in(seen, brief, draft, samples), *errors]
    except NoReport as error:
        errors.insert(0, f"The child could not be tried: {error}")
    doubts = [
        f"The check of {excerpt(name)} gave {trial.scores[0]:g} to each of {plural(len(samples), 'sample run')}: "
        f"runs that {', runs that '.join(dict.fromkeys(sample.kind for sample in samples))}."
        for name, trial in seen.checks.items()
        if not trial.fault and len(set(trial.scores)) == 1
    ]
    errors = [excerpt(error, 500) for error in dict.fromkeys(errors)][:_MOST_ERRORS]
    return Validation(manifest=None if errors else seen.manifest, errors=errors, doubts=doubts[:_MOST_ERRORS])


def problems_in(seen: Observations, brief: Brief, draft: ChildDraft, samples: Sequence[Sample]) -> Iterator[str]:
    child, parent = seen.manifest, brief.parent
    if child is None:
        yield f"It does not load: {seen.load_error}"
        return
    if (child.name, child.parent) != (brief.child_name(draft.slug), parent.name):
        yield f"It must be a child of {parent.name}, named {brief.child_name(draft.slug)}."
    if child.model != (model := brief.model or parent.model):
        yield f"Its model must be {model}, not {child.model}."
    if child.instructions != inherited_instructions(parent.instructions, draft.files[INSTRUCTIONS_FILE].strip()):
        yield f"Its instructions must be the parent's and those of {INSTRUCTIONS_FILE}."
    if [tool.name for tool in child.tools] != [tool.name for tool in parent.tools]:
        yield "It must have the parent's tools, and no others."
    for name, criterion in parent.criteria.items():
        if child.criteria.get(name) != criterion or name in seen.replaced:
            yield f"It redefines the inherited criterion {name}."

    added = {name: criterion for name, criterion in child.criteria.items() if name not in parent.criteria}
    if not 1 <= len(added) <= 3:
        yield f"It must add 1 to 3 criteria, not {len(added)}."
    for name, criterion in added.items():
        if not 1 <= criterion.weight <= 2:
            yield f"The weight of {name} must be from 1 to 2."
        if criterion.grader.kind == "hidden_tests" and not brief.has_hidden_tests:
            yield f"{name} needs hidden tests, which the cases lack."
        if criterion.grader.kind not in ("judge", "hidden_tests"):
            yield from _check_problems(name, seen.checks.get(name), samples)


def _check_problems(name: str, trial: CheckTrial | None, samples: Sequence[Sample]) -> Iterator[str]:
    if trial is None:
        yield f"Grade {name} with check(), judge() or hidden_tests()."
        return
    if (tried := len(trial.scores)) < len(samples):
        yield f"The check of {name} failed on a run that {samples[tried].kind}. {trial.fault}"
    elif not all(0 <= score <= 1 for score in trial.scores):
        yield f"The check of {name} must score from 0 to 1."
    if "files" in trial.reads and _WHAT_THE_AGENT_DID.isdisjoint(trial.reads):
        yield (
            f"The check of {name} reads only the starting files, which no agent can change. "
            "Use final_files(run) or added_lines(run)."
        )
