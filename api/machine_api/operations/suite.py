"""These operations measure a machine: on one input, in a suite, or in a matrix."""

import os
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from machine_api.client import Client
from machine_api.operations.case_choice import SomeCases
from machine_api.operations.results import outcome_of
from machine_api.options import DryRun, Flag, JobOptions, StoredVersion
from machine_api.service.jobs import Forecast
from machine_api.service.records import Job
from machine_api.workspace import suite_files
from machine_api.workspace.trying import AgentChecks
from machine_core.cases.decoding import read_text
from machine_core.cases.reading import column_of
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import DEFAULT_MODEL
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot, revised
from machine_core.jobs.diff import SuiteOutcome
from machine_core.jobs.matrix import MAX_CELLS, MatrixCell, MatrixSpec
from machine_core.jobs.suite import FamilySpec, SuiteChecks, SuiteSpec, Trials
from machine_core.kinds import AnySpec
from machine_core.models.routing import ModelOptions, Name
from machine_core.records.case import Case
from machine_core.records.errors import Caution, MachineError
from machine_core.records.money import format_money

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


Grader = Annotated[GraderName | None, Field(description="Grade by this, with no machine of your own.")]


class RunOnce(JobOptions):
    """With no input, it opens a chat, whose tools work in the current folder."""

    arguments = ("name", "input")

    name: str
    input: str | None = Field(None, description="Give - to read it from stdin.")
    grade: Annotated[bool, Flag("--eval")] = Field(False, description="Grade the run too; in a chat, every exchange.")
    expected: str | None = Field(None, description="The right answer, for graders that need one.")
    version: StoredVersion = None

    def perform(self, client: Client) -> Job:
        if not (self.input and self.input.strip()):
            raise MachineError("The input is empty.")
        loaded = client.load(self.name, self.version)
        case = Case(id="input", input=self.input, expected=self.expected)
        cases = client.upload_cases([case], graded_by=loaded.machine if self.grade else None)
        return client.submit(SuiteSpec(kind="run", machine=client.upload(loaded), cases=cases, grade=self.grade), self)


class Experiment(SomeCases, JobOptions):
    """`suite` and `matrix` share these options."""

    name: str | None = Field(None, description="The machine. Leave it out with --grader.")
    grader: Grader = None
    model: list[Name] = Field([], description="MODEL or PROVIDER:MODEL, instead of the machine's own.")  # type: ignore[assignment]
    trials: Trials = 3
    version: StoredVersion = None
    dry_run: DryRun = False

    @field_validator("model", mode="before")
    @classmethod
    def _as_list(cls, model: object) -> object:
        return [model] if isinstance(model, str) else model

    def _load(self, client: Client, name: str | None, model: str | None) -> Loaded:
        """Give the named machine, or else one that is made on the spot around a grader."""
        if name and not self.grader:
            return client.load(name, self.version)
        if name or self.version or not self.grader or self.cases is None:
            raise MachineError("Name a machine. Or, without one, give --cases FILE and --grader.")
        return adhoc(self.grader, model)

    def _start(self, client: Client, spec: AnySpec, model: str | None) -> Job | Forecast:
        if not self.dry_run:
            return client.submit(spec, self, self.with_model(model))
        forecast = client.service.jobs.forecast(request := client.request(spec, self, self.with_model(model)))
        if forecast.cost and request.budget is not None and forecast.cost > request.budget:
            client.notify(Caution(f"The budget of {format_money(request.budget)} would pause it partway."))
        return forecast


class RunSuite(SuiteChecks, Experiment):
    """Ctrl-C pauses the job, and `machine resume` goes on with it."""

    tree: bool = Field(False, description="Run its descendants too, under the one budget.")

    @property
    def must_stay(self) -> str | None:
        return "Thresholds, --by, --junit and --out need the suite's result" if self.given(SuiteChecks) else None

    def perform(self, client: Client) -> Job | Forecast:
        checks, model = self._checks(client), self.model[-1] if self.model else None
        if len(self.model) > 1:
            client.notify(Caution(f"only the last --model, {model}, is used. For all: machine matrix"))
        baseline = outcome_of(client.service, self.baseline) if self.baseline else None
        names = client.workspace.family(self.name) if self.tree and self.name else [self.name]
        suites = [self._member(client, self._load(client, name, model), baseline) for name in names]
        spec = FamilySpec(suites=suites) if self.tree else suites[0]
        return self._start(client, spec.model_copy(update={"checks": checks}), model)

    def _checks(self, client: Client) -> SuiteChecks | None:
        if not (given := self.given(SuiteChecks)):
            return None
        if self.dry_run:
            raise MachineError(f"{self.must_stay}. Leave out --dry-run.")
        suite_files.require_writable(self.junit, self.out)
        if (self.max_regressions is not None and not self.baseline) or (self.baseline and self.tree):
            raise MachineError(
                "--max-regressions needs --baseline, which is of one suite and so does not go with --tree."
            )
        # The workspace may lie elsewhere when the job is resumed.
        files = {name: given[name] for name in ("junit", "out", "baseline") if Path(given.get(name, "")).suffix}
        root = client.workspace.root.resolve()
        return SuiteChecks(
            **given | {name: os.path.relpath(Path(file).resolve(), root) for name, file in files.items()}
        )

    def _member(self, client: Client, loaded: Loaded, baseline: SuiteOutcome | None) -> SuiteSpec:
        cases = self.read(client, loaded.machine.name)
        for column in self.by:
            column_of(cases, column)
        if baseline and not any(case.id in baseline.cases for case in cases):
            raise MachineError(
                f"The baseline {self.baseline} graded none of these cases, which are paired by their ids."
            )
        return self.suite(client, loaded, self.trials, cases)


class RunMatrix(Experiment):
    """Repeat --model, --instructions, or --map for one name. Each mix runs on the same cases, with one judge."""

    instructions: list[Path] = Field([], description="A file to use as instructions.md. Repeatable.")

    def perform(self, client: Client) -> Job | Forecast:
        files, first = self.instructions, next(iter(self.model), None)
        choices = [[f"{name}={model}" for model in models] for name, models in self.mapped_models.items()]
        if not 2 <= max(len(self.model), 1) * max(len(files), 1) * prod(map(len, choices)) <= MAX_CELLS:
            raise MachineError(
                f"A matrix needs two cells or more, up to {MAX_CELLS}. Repeat --model, --map or --instructions."
            )
        loaded = self._load(client, self.name, first)
        if files:
            AgentChecks(client.keys, self.python).require_instructions_reach(loaded.machine)
        base = self.suite(client, loaded, self.trials)
        has_twins = len({file.name for file in files}) < len(files)
        variants: list[tuple[str | None, Manifest]] = [
            (str(file) if has_twins else file.name, client.upload(_instructed(loaded, file))) for file in files
        ]
        named = [client.model_options(ModelOptions(model=model)).model for model in self.model]
        cells = [
            MatrixCell(
                instructions=name,
                varied=[pair for pair, among in zip(pairs, choices, strict=True) if len(among) > 1],
                suite=base.model_copy(
                    update={"machine": machine, "model": model, "map": [*pairs], "rubric": base.machine}
                ),
            )
            for model in named or [None]
            for pairs in product(*choices)
            for name, machine in variants or [(None, base.machine)]
        ]
        # The first model is then the default judge of every cell.
        return self._start(client, MatrixSpec(machine=base.machine, cells=cells), first)


def adhoc(grader: GraderName, model: str | None, instructions: str | None = None) -> Loaded:
    code, usual = _GRADERS[grader]
    source = _SOURCE.format(name=ADHOC, model=model or DEFAULT_MODEL, grader=code)
    files = {MACHINE_FILE: source, INSTRUCTIONS_FILE: instructions or usual}
    return load_snapshot(revised(Snapshot(machine=ADHOC, files={}), files))


def _instructed(loaded: Loaded, file: Path) -> Loaded:
    text = read_text(file)
    variant = load_snapshot(revised(loaded.snapshot, {INSTRUCTIONS_FILE: text}))
    if not text.strip() or text.strip() not in variant.machine.instructions:
        remedy = "The file must hold text, and the machine must say instructions=instructions_from(__file__)."
        raise MachineError(f"{loaded.machine.name} would not use {file}. {remedy}")
    return variant
