"""These operations set two sides of a machine against each other. Every improvement prepares its gate here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.case_choice import CaseChoice
from machine_api.operations.results import stored_out
from machine_api.operations.versions import AllowUndo
from machine_api.options import JobOptions, MachineName
from machine_api.service.records import Job
from machine_api.workspace.case_files import own_cases
from machine_api.workspace.git import load_at
from machine_api.workspace.trying import AgentChecks
from machine_api.workspace.versions import Versioning
from machine_api.workspace.working_tree import named
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import revised
from machine_core.improve.gate.compare import CompareSpec, ComparisonOptions, also_in, fingerprint, identity, max_losses
from machine_core.improve.gate.propose import GateSpec, model_files
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case, CaseSet
from machine_core.records.errors import Caution, MachineError
from machine_core.records.text import excerpt
from machine_core.stats.power import limit_caution, power_notice, require_failable, require_passable, require_provable


class Comparing(ComparisonOptions, CaseChoice, JobOptions):
    name: MachineName
    out: Path | None = Field(
        None, description="Write a report (.html or .md) or every run (.csv, .jsonl or .parquet) to this file."
    )

    @property
    def must_stay(self) -> str | None:
        return "--out needs the comparison's result" if self.out else None


class Compare(Comparing):
    """Both sides run now, and the working tree's rubric grades both. The command exits with code 1 if the working tree
    is worse overall or on any criterion."""

    ref: str = Field("HEAD", description="Compare with this git revision, such as a branch, a tag, a hash or HEAD~2.")

    def perform(self, client: Client) -> Job:
        checks, loaded = stored_out(client, self.out), client.workspace.load(self.name)
        suite = self.suite(client, loaded, self.trials, needs_scores=True)
        tree, revision = suite.machine, load_at(client.workspace, suite.machine.name, self.ref)
        AgentChecks(client.keys, self.python).require_real_difference(loaded, revision.snapshot)
        require_failable(suite.cases.size, self.trials, min_z=self.min_z)
        earlier = client.upload(revision)
        client.notify(power_notice(suite.cases.size, self.trials, min_z=self.min_z))
        if earlier.snapshot == tree.snapshot:
            same = f"{tree.name} is the same at {self.ref} as in the working tree."
            client.notify(Caution(f"{same} Any difference is chance."))
        sides = {"live": earlier, "candidate": tree, "current": tree}
        return client.submit(
            CompareSpec(cases=suite.cases, checks=checks, **sides | self.given(ComparisonOptions)), self
        )


class Propose(Comparing):
    """The candidate is your working tree, with the model that --model names, if you give one. The candidate and the
    live version both run on the held-out cases, or on the file that --cases names. If the candidate passes the gate,
    `machine commit` makes it live. Otherwise the command exits with code 1."""

    allow_undo: AllowUndo = False

    def perform(self, client: Client) -> Job:
        checks = stored_out(client, self.out)
        gate = prepare_gate(client, self.name, self, self.trials, self.min_z, allow_undo=self.allow_undo)
        candidate, change = self._with_model(client, gate.current) if self.model else self._edited(client, gate)
        spec = GateSpec(
            live=gate.live,
            live_trial=gate.live_trial,
            candidate=candidate,
            current=gate.current.manifest,
            cases=gate.cases,
            change=change,
            checks=checks,
            **self.given(ComparisonOptions),
        )
        return client.submit(spec, self, self.with_model(None))

    def _edited(self, client: Client, gate: "GateSetup") -> tuple[Manifest, str]:
        name = gate.current.machine.name
        if gate.version is None:
            raise MachineError(
                f"{name} has no version to measure edits against. It gets v1 from its first suite on a real model: "
                f"machine suite {name}"
            )
        if gate.current.snapshot.hash == gate.live.snapshot:
            raise MachineError(
                f"There is nothing to propose: the files of {name} are those of v{gate.version}. "
                "Edit them, or give --model."
            )
        live = client.service.machines.get_snapshot(gate.live.snapshot)
        AgentChecks(client.keys, self.python).require_real_difference(gate.current, live)
        return gate.current.manifest, "edits"

    def _with_model(self, client: Client, current: Loaded) -> tuple[Manifest, str]:
        model = client.model_options(self.models).recorded_model
        candidate = load_snapshot(revised(current.snapshot, model_files(model)))
        if candidate.machine.model != model:
            raise MachineError(
                f"{current.machine.name} does not read its model from model.json, so a commit could not change it. "
                f'In its machine.py, write: model=model_from(__file__, "{current.machine.model}")'
            )
        return client.upload(candidate), f"model {model}"


@dataclass(frozen=True)
class GateSetup:
    """This holds all that the gate needs but the candidate, and all of it is uploaded."""

    current: Loaded
    live: Manifest
    version: int | None  # None if the machine has none, so that the working tree stands for the live side.
    live_trial: SuiteSpec | None
    held_out: Sequence[Case]
    cases: CaseSet

    def not_held_out(self, client: Client, training: Sequence[Case]) -> Sequence[Case]:
        """Leave out the training cases that repeat a held-out one, and say so."""
        held_out = set(map(fingerprint, self.held_out))
        if not (usable := [case for case in training if fingerprint(case) not in held_out]):
            raise MachineError("Every training case is a held-out case, which may not be learnt from. Give others.")
        if shared := len(training) - len(usable):
            client.notify(Caution(f"{shared:,} of the training cases are held-out cases too, and are left out."))
        return usable


def prepare_gate(
    client: Client, name: str, held_out: CaseChoice, trials: int, min_z: float, *, allow_undo: bool = False
) -> GateSetup:
    """Refuse a gate that could not be run or passed, and say what it can detect."""
    workspace = client.workspace
    current = workspace.load(name)
    name = client.upload(current).name
    cases = held_out.held_out().read(client, name)
    case_set = client.upload_cases(cases, held_out=True, graded_by=current.machine)
    versioning = Versioning(client, name)
    version = versioning.live_or_none()
    live = version.manifest if version else current.manifest
    if not allow_undo:
        versioning.require_no_undoing(current.manifest)
    if version and live.snapshot != current.snapshot.hash:
        _require_runnable(client, name, version.number)
    attempt = client.service.versions.next_attempt(workspace.project, name, case_set.hash, live.snapshot).attempt
    require_passable(len(cases), trials, attempt=attempt, min_z=min_z)
    _check_max_losses(client, current, live, cases, trials, attempt, min_z)
    client.notify(power_notice(len(cases), trials, attempt=attempt, min_z=min_z))
    if version and (edits := versioning.edits(live.snapshot)):
        _require_unseen(cases, own_cases(workspace, name))
        client.notify(f"The candidate includes what differs from v{version.number} in {named(edits)}.")
    live_trial = None
    if live.model != current.machine.model:  # Otherwise the job's own first call tries that model.
        live_trial = SuiteSpec(machine=live, cases=client.upload_cases(cases[:1], held_out=True), grade=False)
    return GateSetup(current, live, version.number if version else None, live_trial, cases, case_set)


def _check_max_losses(
    client: Client, current: Loaded, live: Manifest, cases: Sequence[Case], trials: int, attempt: int, min_z: float
) -> None:
    if not (limits := max_losses(live, current.manifest)):
        return
    held_to = Counter(name for case in cases for name in current.machine.rubric_for(case))
    unmeasured = f"machine commit {live.name} --edits --force"
    for name, limit in limits.items():
        if name not in current.machine.rubric:
            raise MachineError(
                f"The live version has max_loss={limit:g} on '{excerpt(name)}', which the working tree's rubric lacks, "
                f"so its loss could not be measured. Put the criterion back, or drop it unmeasured: {unmeasured}"
            )
        if limit != current.manifest.max_losses.get(name):
            client.notify(f"The live version's max_loss={limit:g} on '{excerpt(name)}' holds until it is replaced.")
        require_provable(name, limit, held_to[name], trials, attempt=attempt, min_z=min_z)
        if caution := limit_caution(name, limit, held_to[name], trials, attempt=attempt, min_z=min_z):
            client.notify(caution)


def _require_unseen(held_out: Sequence[Case], training: Sequence[Case]) -> None:
    """A job never learns from held-out cases, but a person made these edits with the training cases in view."""
    if shared := also_in(held_out, training, by=identity):
        raise MachineError(
            f"{len(shared):,} of {len(held_out):,} held-out cases are training cases too, so they cannot test your "
            f"edits. Take them out of the held-out cases: {excerpt(', '.join(case.id for case in shared), 300)}"
        )


def _require_runnable(client: Client, name: str, version: int) -> None:
    try:
        AgentChecks(client.keys).require_start(client.load(name, version).machine)
    except MachineError as error:
        raise MachineError(
            f"The gate cannot run v{version}, the live version of {name}. {error} "
            f"To replace it with the working tree: machine commit {name} --edits --force"
        ) from None
