"""Making the machines and the specs of suites and matrices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from machine_api.client import Client
from machine_api.workspace.trying import require_instructions_reach_agent
from machine_core.cases.decoding import read_text
from machine_core.definition.capture import MACHINE_FILE
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import DEFAULT_MODEL
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import Snapshot
from machine_core.improve.gate.revise import revised
from machine_core.jobs.matrix import MatrixCell, MatrixSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import ModelOptions
from machine_core.records.errors import MachineError

GraderName = Literal["choice", "number", "math", "exact", "contains", "valid_json", "judge"]

ADHOC = "adhoc"
# Each grader's code, and the instructions that ask for what it reads.
_GRADERS: dict[GraderName, tuple[str, str]] = {
    "choice": ("choice()", 'Answer the question. End with "Answer: " and the letter of your choice.'),
    "number": ("number()", 'Solve the problem. End with "Answer: " and the number.'),
    "math": ("number(symbolic=True)", "Solve the problem. Put your final answer in \\boxed{}."),
    "exact": ("exact()", "Reply with the answer alone."),
    "contains": ("contains()", "Answer the question."),
    "valid_json": ("valid_json()", "Reply with JSON alone."),
    "judge": ("judge()", "You are a helpful assistant."),
}
_SOURCE = """\
from machine_core import *

machine = define_machine(
    name={name!r},
    intent="Answer what is asked.",
    instructions=instructions_from(__file__),
    model={model!r},
    rubric={{"correct": Criterion("The reply does what was asked, correctly. It agrees with any expected answer.")}},
    evaluator={{"correct": {grader}}},
)
"""


def machine_for(
    client: Client,
    name: str | None,
    grader: GraderName | None,
    cases: Path | None,
    model: str | None,
    version: str | None = None,
) -> Loaded:
    """The named one, or else one made on the spot around a grader."""
    if name and not grader:
        return client.load(name, version)
    if name or version or not (grader and cases):
        raise MachineError("Name a machine. Or, without one, give --cases FILE and --grader.")
    return adhoc(grader, model)


def adhoc(grader: GraderName, model: str | None, instructions: str | None = None) -> Loaded:
    code, usual = _GRADERS[grader]
    source = _SOURCE.format(name=ADHOC, model=model or DEFAULT_MODEL, grader=code)
    files = {MACHINE_FILE: source, INSTRUCTIONS_FILE: instructions or usual}
    return load_snapshot(revised(Snapshot(machine=ADHOC, files={}), files))


def matrix_spec(
    client: Client, loaded: Loaded, base: SuiteSpec, models: Sequence[str], files: Sequence[Path]
) -> MatrixSpec:
    if max(len(models), 1) * max(len(files), 1) < 2:
        raise MachineError("A matrix needs two cells or more. Repeat --model or --instructions.")
    if files:
        require_instructions_reach_agent(loaded.machine)
    has_twins = len({file.name for file in files}) < len(files)
    variants: list[tuple[str | None, Manifest]] = [
        (str(file) if has_twins else file.name, client.upload(_instructed(loaded, file))) for file in files
    ]
    named = [client.model_options(ModelOptions(model=model)).model for model in models]
    cells = [
        MatrixCell(
            instructions=name,
            suite=base.model_copy(update={"machine": machine, "model": model, "rubric": base.machine}),
        )
        for model in named or [None]
        for name, machine in variants or [(None, base.machine)]
    ]
    return MatrixSpec(machine=base.machine, cells=cells)


def _instructed(loaded: Loaded, file: Path) -> Loaded:
    text = read_text(file)
    variant = load_snapshot(revised(loaded.snapshot, {INSTRUCTIONS_FILE: text}))
    if not text.strip() or text.strip() not in variant.machine.instructions:
        remedy = "The file must hold text, and the machine must say instructions=instructions_from(__file__)."
        raise MachineError(f"{loaded.machine.name} would not use {file}. {remedy}")
    return variant
