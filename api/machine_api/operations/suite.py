"""These operations measure a machine, on one input or in a suite."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from machine_api.client import Client
from machine_api.operations.adhoc import ADHOC, Grader, adhoc
from machine_api.operations.case_choice import SomeCases
from machine_api.operations.inspect_choice import InspectChoice
from machine_api.operations.results import outcome_of
from machine_api.options import DryRun, Flag, JobOptions, MachineName, StoredVersion, SuiteTrials
from machine_api.service.forecasts import Forecast
from machine_api.service.records import Job
from machine_api.workspace import suite_files
from machine_api.workspace.trying import AgentChecks
from machine_core.cases.decoding import read_text
from machine_core.cases.reading import column_of
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import revised
from machine_core.grading.expected import own_samples_only
from machine_core.jobs.diff import SuiteOutcome
from machine_core.jobs.rounds import precision_caution
from machine_core.jobs.suite import FamilySpec, Precision, SuiteChecks, SuiteSpec
from machine_core.kinds import AnySpec
from machine_core.models.options import Name
from machine_core.records.case import Case
from machine_core.records.errors import Caution, MachineError
from machine_core.records.money import format_money


class RunOnce(JobOptions):
    """Without an input, the command opens a chat. In a chat, the machine's tools work in the current folder."""

    arguments = ("name", "input")

    name: MachineName
    input: str | None = Field(None, description="Send this text to the machine. Give - to read it from stdin.")
    grade: Annotated[bool, Flag("--eval")] = Field(False, description="Grade the run. In a chat, grade every exchange.")
    expected: str | None = Field(None, description="Give the right answer, for graders that need one.")
    version: StoredVersion = None

    def perform(self, client: Client) -> Job:
        if not (self.input and self.input.strip()):
            raise MachineError("The input is empty.")
        loaded = client.load(self.name, self.version)
        if loaded.machine.inspect_task:
            raise MachineError(own_samples_only(loaded.machine))
        case = Case(id="input", input=self.input, expected=self.expected)
        cases = client.upload_cases([case], graded_by=loaded.machine if self.grade else None)
        return client.submit(SuiteSpec(kind="run", machine=client.upload(loaded), cases=cases, grade=self.grade), self)


class Experiment(InspectChoice, SomeCases, JobOptions):
    """`suite` and `matrix` share these options."""

    name: str | None = Field(
        None, description="Name the machine. Leave the name out if you give --grader or --inspect."
    )
    grader: Grader = None
    agent: Annotated[list[str], Flag(metavar="COMMAND")] = Field(
        [], description="With --grader, measure this command as the agent."
    )
    model: list[Name] = Field(
        [], description="Use this model instead of the machine's own. Write MODEL or PROVIDER:MODEL."
    )  # type: ignore[assignment]
    trials: SuiteTrials = None
    version: StoredVersion = None
    reuse: Annotated[str | None, Flag(metavar="JOB")] = Field(
        None, min_length=1, description="Reuse this job's runs wherever nothing has changed, and pay only for the rest."
    )
    dry_run: DryRun = False

    @field_validator("model", "agent", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    def _cases_for_grader(self, client: Client) -> Sequence[Case]:
        """A machine that is made around a grader is fitted to the whole file, whichever cases are chosen from it."""
        if self.name or not self.grader or self.cases is None:
            return ()
        cases = self.every_case(client, ADHOC)
        if self.grader == "called" and not self.agent and not any(case.tools for case in cases):
            raise MachineError('--grader called needs cases that bring their tools\' schemas, in a column "tools".')
        is_untold = self.grader == "label" and not self.model_fields_set & {"instructions", "input_template"}
        if is_untold and all(str(case.expected).isdigit() for case in cases):
            client.notify(Caution("the labels are numbers. Unless the inputs say what they mean, give --instructions."))
        return cases

    def _load(
        self, client: Client, name: str | None, model: str | None, agent: str | None, cases: Sequence[Case]
    ) -> Loaded:
        """Give the named machine, or else one that is made on the spot around a grader or an Inspect task."""
        if task := self.named_task(client):
            if name or self.version or self.grader or agent is not None:
                raise MachineError("--inspect takes the place of a machine, of --grader and of --agent. Give only one.")
            return task.loaded(model, self.python)
        if name and agent is not None:
            raise MachineError(
                f"--agent goes with --grader, in place of a machine. To hold a program to the rubric of {name}, "
                "give a machine agent=command([...])."
            )
        if name and not self.grader:
            return client.load(name, self.version)
        if name or self.version or not self.grader or self.cases is None:
            raise MachineError("Name a machine. Or, without one, give --cases FILE and --grader, or --inspect TASK.")
        if agent is None:
            return adhoc(self.grader, model, cases=cases)
        from machine_api.workspace.agent_commands import agent_words

        return adhoc(self.grader, model, agent=agent_words(agent, runs_here=client.address is None), cases=cases)

    def _instructed(self, client: Client, loaded: Loaded, file: Path) -> Loaded:
        def under(text: str) -> Loaded:
            return load_snapshot(revised(loaded.snapshot, {INSTRUCTIONS_FILE: text}))

        AgentChecks(client.keys, self.python).require_instructions_reach(loaded.machine)
        text = read_text(file)
        shown = text.strip() or "Any text shows whether an empty file would be read."
        if shown not in under(shown).machine.instructions:
            remedy = "The machine must say instructions=instructions_from(__file__)."
            raise MachineError(f"{loaded.machine.name} would not use {file}. {remedy}")
        return under(text)

    def _stored_checks(self, client: Client, *, is_of_several: bool) -> SuiteChecks | None:
        if not (given := self.given(SuiteChecks)):
            return None
        if self.dry_run:
            raise MachineError(f"{self.must_stay}. Leave out --dry-run.")
        suite_files.require_writable(given.get("junit"), given.get("out"), is_of_several=is_of_several)
        # The workspace may lie elsewhere when the job is resumed.
        files = {name: given[name] for name in ("junit", "out", "baseline") if Path(given.get(name, "")).suffix}
        root = client.workspace.root.resolve()
        return SuiteChecks(
            **given | {name: os.path.relpath(Path(file).resolve(), root) for name, file in files.items()}
        )

    def _start(self, client: Client, spec: AnySpec, model: str | None) -> Job | Forecast:
        request = client.request(spec, self, self.with_model(model))
        request = request.model_copy(update={"reuse": self.reuse, "chosen_by": self.failed_in})
        if plan := client.service.jobs.reuse_plan(request):
            client.notify((plan.notice if plan.taken else Caution(plan.notice)) if self.reuse else plan.hint)
        if not self.dry_run:
            return client.send(request)
        forecast = client.service.jobs.forecast(request)
        if forecast.cost and request.budget is not None and forecast.cost > request.budget:
            client.notify(Caution(f"The budget of {format_money(request.budget)} would pause it partway."))
        return forecast


class RunSuite(SuiteChecks, Experiment):
    """Ctrl-C pauses the job, and `machine resume` continues it."""

    tree: bool = Field(False, description="Also run the machine's descendants. They all share one budget.")
    precision: Precision = None
    instructions: Path | None = Field(
        None, description="Use this file instead of instructions.md. If the file is empty, no instructions are sent."
    )

    @property
    def must_stay(self) -> str | None:
        return "Thresholds, --by, --junit and --out need the suite's result" if self.given(SuiteChecks) else None

    def perform(self, client: Client) -> Job | Forecast:
        if len(self.agent) > 1:
            raise MachineError("A suite measures one --agent, whose command is one text. For several: machine matrix")
        if (self.max_regressions is not None and not self.baseline) or (self.baseline and self.tree):
            raise MachineError(
                "--max-regressions needs --baseline, which is of one suite and so does not go with --tree."
            )
        if self.precision and self.tree:
            raise MachineError("--precision is of one suite's mean, and so does not go with --tree. Run each alone.")
        if self.instructions and self.tree:
            raise MachineError("--instructions is for one machine, and so does not go with --tree. Run each alone.")
        checks = self._stored_checks(client, is_of_several=self.tree)
        model, agent = self.model[-1] if self.model else None, next(iter(self.agent), None)
        if len(self.model) > 1:
            client.notify(Caution(f"only the last --model, {model}, is used. For all: machine matrix"))
        baseline = outcome_of(client.service, self.baseline) if self.baseline else None
        names = client.workspace.family(self.name) if self.tree and self.name else [self.name]
        cases = self._cases_for_grader(client)
        machines = (self._load(client, name, model, agent, cases) for name in names)
        suites = [self._member(client, loaded, baseline, cases) for loaded in machines]
        spec = FamilySpec(suites=suites) if self.tree else suites[0]
        return self._start(client, spec.model_copy(update={"checks": checks}), model)

    def _member(
        self, client: Client, loaded: Loaded, baseline: SuiteOutcome | None, among: Sequence[Case]
    ) -> SuiteSpec:
        def check(cases: Sequence[Case]) -> None:
            for column in self.by:
                column_of(cases, column)
            if baseline and not any(case.id in baseline.cases for case in cases):
                raise MachineError(
                    f"The baseline {self.baseline} graded none of these cases, which are paired by their ids."
                )

        needs_scores = self.needs_scores or bool(self.precision)
        measured = self._instructed(client, loaded, self.instructions) if self.instructions else loaded
        suite = self.suite(client, measured, self.trials, check, needs_scores=needs_scores, among=among)
        if measured.snapshot != loaded.snapshot:  # As in a matrix, such a variant must not become the first version.
            suite = suite.model_copy(update={"rubric": client.upload(loaded)})
        if self.precision and (caution := precision_caution(self.precision, suite.cases.size)):
            client.notify(Caution(caution))
        return suite.model_copy(update={"precision": self.precision})
