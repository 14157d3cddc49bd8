"""These options say which cases an operation uses, and how their file is read."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, SkipValidation, field_validator

from machine_api.client import Client
from machine_api.options import Flag, Options
from machine_core.cases.choices import Way
from machine_core.cases.columns import Reading
from machine_core.cases.reading import parse_cases, preview, select
from machine_core.cases.shelf import Shelf
from machine_core.definition.agent_code import imported_packages
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.grading.expected import with_label_set
from machine_core.jobs.report import range_remedy
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.options import ModelChoice, ModelOptions
from machine_core.records.case import Case, CaseLocation
from machine_core.records.environment import Access
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_RUNS_FOR_METRICS
from machine_core.records.text import as_text

if TYPE_CHECKING:
    from machine_core.agents.inspect_task.reading import TaskSamples


class CaseReading(Options):
    heading: ClassVar[str] = "Reading a file of cases"

    input_field: str | None = Field(None, description="Read the input from this column.")
    expected_field: str | None = Field(None, description="Read the expected answer from this column.")
    input_template: str | None = Field(
        None, description="Build the input from several columns, as in '{{body}} {{question}}'."
    )
    columns: str | list[str] | None = Field(
        None, description="Name the columns of a table that has no header row, as in question,answer."
    )
    choices_from: Way | int | None = Field(
        None,
        description="Say how the answers refer to the choices: by a number that counts from 0 or from 1, by letter, "
        "or by text.",
    )
    encoding: str | None = Field(
        None, description="Read the file in this encoding, such as cp1252. A Unicode file needs none."
    )


class CaseOptions(CaseReading):
    """This adds what the user grants to a benchmark's tasks."""

    heading: ClassVar[str] = "Harbor and SWE-bench tasks"

    allow_network: bool = Field(False, description="Give network access to the tasks that ask for it.")
    no_network: bool = Field(
        False,
        description="Run the tasks that ask for the network without it, even if no solution shows that they can pass "
        "offline.",
    )
    pass_env: Annotated[list[str], Flag(metavar="NAME")] = Field(
        [], description="Let tasks read this environment variable from the worker. You can repeat this option."
    )

    def _with_access(self, cases: Sequence[Case]) -> Sequence[Case]:
        if self.allow_network and self.no_network:
            raise MachineError("Give --allow-network or --no-network, not both.")
        if any("=" in name for name in self.pass_env):
            raise MachineError("--pass-env takes only a name, so that no value is stored. Set the variable itself.")
        network = self.allow_network or (False if self.no_network else None)
        access = Access(network=network, variables=sorted(set(self.pass_env)))

        def granted(case: Case) -> Case:
            if not (case.environment and case.environment.needs_container):
                return case
            return case.model_copy(update={"environment": case.environment.model_copy(update={"access": access})})

        if access == Access():
            return cases
        if not self.no_network and not any(case.environment and case.environment.needs_container for case in cases):
            raise MachineError("--allow-network and --pass-env are for Harbor tasks and SWE-bench rows. Here are none.")
        return Shelf(map(granted, cases))


class CaseChoice(CaseOptions):
    heading: ClassVar[str] = "Cases"

    cases: SkipValidation[Path | str | Iterable[Any] | None] = Field(
        None,
        description="Read the cases from this JSON, JSON Lines, CSV, YAML, xlsx or Parquet file, or from this folder "
        "of Harbor tasks. The default is the machine's own cases.",
    )
    holdout: bool = Field(False, description="Use the machine's held-out cases.")
    limit: int | None = Field(None, ge=1, description="Use only this many cases, counted from the first.")

    @property
    def file(self) -> Path | None:
        return Path(self.cases) if isinstance(self.cases, str | os.PathLike) else None

    @property
    def is_held_out(self) -> bool:
        return self.holdout or (self.file is not None and self.file.name.lower().partition(".")[0] == "holdout")

    def held_out(self) -> Self:
        return self.model_copy(update={"holdout": True})

    def read(self, client: Client, name: str, among: Sequence[Case] | None = None) -> Sequence[Case]:
        """`among` is what `every_case` gave, if that has been called."""
        if machine := client.workspace.inspect_machine(name):
            return self.samples(client, machine, needs_scores=self.holdout).cases
        cases = self._with_access(self._narrowed(client, among or self.every_case(client, name))[: self.limit])
        if not self.is_held_out and (self.cases is not None or self._reading(client, name)["input_template"]):
            client.notify(preview(cases[0]))
        return cases

    def _reading(self, client: Client, name: str) -> Reading:
        given: Any = {option: getattr(self, option) for option in Reading.__annotations__}
        return client.workspace.with_own_template(name, given)

    def every_case(self, client: Client, name: str) -> Sequence[Case]:
        reading = self._reading(client, name)
        if self.cases is None or isinstance(self.cases, str | os.PathLike):
            cases = client.workspace.cases(
                name, self.file, held_out=self.holdout, encoding=self.encoding, notify=client.notify, **reading
            )
        else:
            cases = parse_cases(self.cases, notify=client.notify, **reading)
        machine = client.workspace.with_bare_label(name)
        return with_label_set(machine, cases) if machine else cases

    def samples(self, client: Client, machine: Machine, *, needs_scores: bool) -> "TaskSamples":
        from machine_core.agents.inspect_task.reading import read_task

        if self.cases is not None or self.given(CaseOptions):
            raise MachineError(f"{machine.name} is an Inspect task, which reads its own samples. Leave out --cases.")
        given = self.given(ModelChoice)
        model = given.pop("model", None) or None
        models = client.model_options(ModelOptions(**given, model=model[-1] if isinstance(model, list) else model))
        client.notify(f"Inspect is reading the samples of {machine.name}.")
        with client.keys.in_use():
            read = read_task(machine, models, None if self._narrows else self.limit)
        if needs_scores and read.unscaled:
            raise MachineError(range_remedy(read.unscaled))
        cases = self._narrowed(client, read.cases)[: self.limit]
        # The gate counts its attempts by the set of cases, which must not be new for each shuffle.
        return replace(read, cases=Shelf(sorted(cases, key=attrgetter("id"))) if read.task.is_shuffled else cases)

    @property
    def _narrows(self) -> bool:
        return False

    def _narrowed(self, client: Client, cases: Sequence[Case]) -> Sequence[Case]:
        return cases

    def suite(
        self,
        client: Client,
        loaded: Loaded,
        trials: int | None = 1,
        check: Callable[[Sequence[Case]], None] = lambda cases: None,
        *,
        needs_scores: bool = False,
        among: Sequence[Case] | None = None,
    ) -> SuiteSpec:
        """Upload a machine and these cases, unless `check` refuses them. Without `trials`, it takes the usual."""
        if loaded.machine.inspect_task:
            read = self.samples(client, loaded.machine, needs_scores=needs_scores)
            cases, packages, trials = read.cases, read.task.packages, read.trials(trials)
        else:
            cases = self.read(client, loaded.machine.name, among)
            trials = trials or client.workspace.config.defaults.trials
            packages = {} if loaded.machine.python else imported_packages(loaded.snapshot)  # It has its own.
        check(cases)
        if loaded.machine.metrics and len(cases) * trials > MAX_RUNS_FOR_METRICS:
            raise MachineError(
                f"The metrics of {loaded.machine.name} are given all its runs at once, which may be at most "
                f"{MAX_RUNS_FOR_METRICS:,}. Lower --trials, or give --limit."
            )
        file, root = self.file and self.file.resolve(), client.workspace.root.resolve()
        return SuiteSpec(
            machine=client.upload(loaded),
            cases=client.upload_cases(cases, held_out=self.is_held_out, graded_by=loaded.machine),
            trials=trials,
            packages=packages,
            location=CaseLocation(
                file=str(file.relative_to(root) if file.is_relative_to(root) else file) if file else None,
                reading=self.given(CaseReading),
                is_in_memory=self.cases is not None and not file,
            ),
        )


class SomeCases(CaseChoice):
    """The gate does not take these options, since they would let a person pick the cases that suit a candidate."""

    heading: ClassVar[str] = CaseChoice.heading

    ids: Annotated[list[str], Flag("--case", "ID")] = Field(
        [], description="Run only the case with this id. You can repeat this option."
    )
    where: Annotated[list[str], Flag(metavar="COLUMN=VALUE")] = Field(
        [], description="Run only the cases that have this value in this column. You can repeat this option."
    )
    sample: int | None = Field(
        None, ge=1, description="Run a random sample of this many cases. The sample is the same every time."
    )
    failed_in: Annotated[str | None, Flag(metavar="JOB")] = Field(
        None, description="Run only the cases that failed at least once in this job."
    )

    @field_validator("where", mode="before")
    @classmethod
    def _as_conditions(cls, where: object) -> object:
        """A program gives a dict, in which a list holds alternatives."""
        if not isinstance(where, dict):
            return where
        listed = {name: values if isinstance(values, list) else [values] for name, values in where.items()}
        return [f"{name}={as_text(value)}" for name, values in listed.items() for value in values]

    @property
    def _narrows(self) -> bool:
        return bool(self.ids or self.where or self.sample or self.failed_in)

    def _narrowed(self, client: Client, cases: Sequence[Case]) -> Sequence[Case]:
        if self.failed_in:
            failed = client.service.experiments.outcome(self.failed_in).failed
            if not (cases := [case for case in cases if case.id in failed]):
                raise MachineError(f"None of these cases failed in job {self.failed_in}, so there is nothing to run.")
        return select(cases, self.ids, self.where, self.sample)


class _CaseFile(CaseChoice):
    def samples(self, client: Client, machine: Machine, *, needs_scores: bool) -> "TaskSamples":
        raise _cannot_learn(machine.name)


def _cannot_learn(name: str) -> MachineError:
    return MachineError(
        f"{name} is an Inspect task, whose samples are all needed to test it, so there are none to learn from. "
        f"To try another model: machine propose {name} --model MODEL"
    )


class CaseSplit(CaseOptions):
    """An improvement learns from one set of cases, and is tested on another."""

    heading: ClassVar[str] = CaseChoice.heading

    cases: Path | None = Field(
        None, description="Read the training cases from this file. The default is the machine's own cases."
    )
    limit: int | None = Field(None, ge=1, description="Use only this many training cases, counted from the first.")
    holdout: Path | None = Field(
        None, description="Read the held-out cases from this file. The default is the machine's own held-out cases."
    )

    @property
    def training(self) -> CaseChoice:
        return _CaseFile(cases=self.cases, limit=self.limit, **self.given(CaseOptions))

    @property
    def held_out(self) -> CaseChoice:
        if self.holdout:
            return _CaseFile(cases=self.holdout, **self.given(CaseOptions))
        return _CaseFile(allow_network=self.allow_network, no_network=self.no_network, pass_env=self.pass_env)

    def has_held_out(self, client: Client, name: str) -> bool:
        return bool(self.holdout or client.workspace.case_file(name, held_out=True))

    def require_held_out(self, client: Client, name: str) -> None:
        if client.workspace.inspect_machine(name):
            raise _cannot_learn(name)
        if not self.has_held_out(client, name):
            raise MachineError(
                f"{name} has no held-out cases, so nothing could show that it improved. Write "
                f"machines/{name}/holdout.json with cases that are not in cases.json, or give --holdout FILE."
            )
