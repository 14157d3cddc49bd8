"""Getting ready to put a change through the gate, and what to tell whoever is about to pay for that."""

from dataclasses import dataclass, replace

from machine_api.client import CaseChoice, Client, JobOptions
from machine_api.workspace.case_files import own_cases
from machine_api.workspace.trying import require_agent_starts, require_real_difference
from machine_api.workspace.versions import Versioning
from machine_api.workspace.working_tree import named
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.improve.gate.overlap import also_in, fingerprint, identity
from machine_core.improve.gate.propose import GateSpec
from machine_core.improve.gate.revise import model_files, revised
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet
from machine_core.records.errors import MachineError
from machine_core.records.notices import Caution
from machine_core.records.text import excerpt
from machine_core.stats.power import power_notice, require_passable


@dataclass(frozen=True)
class GateSetup:
    """All that the gate needs but the candidate, uploaded."""

    current: Loaded
    live: Manifest
    version: int | None  # None if the machine has none, so that the working tree stands for the live side.
    live_trial: SuiteSpec | None
    held_out: list[Case]
    cases: CaseSet
    trials: int
    min_z: float
    notices: list[str]  # the grave ones are of the type `Caution`

    def not_held_out(self, training: list[Case]) -> list[Case]:
        """Leave out the training cases that repeat a held-out one, and add a notice of that."""
        held_out = set(map(fingerprint, self.held_out))
        if not (usable := [case for case in training if fingerprint(case) not in held_out]):
            raise MachineError("Every training case is a held-out case, which may not be learnt from. Give others.")
        if shared := len(training) - len(usable):
            self.notices.append(Caution(f"{shared:,} of the training cases are held-out cases too, and are left out."))
        return usable

    def gate(self, candidate: Manifest, change: str, margin: float = 0) -> GateSpec:
        return GateSpec(
            live=self.live,
            live_trial=self.live_trial,
            candidate=candidate,
            current=self.current.manifest,
            cases=self.cases,
            trials=self.trials,
            min_z=self.min_z,
            margin=margin,
            change=change,
        )


def prepare(
    client: Client,
    name: str,
    held_out: CaseChoice,
    trials: int | None = None,
    min_z: float = 2.0,
    *,
    early_stop: bool | None = None,
    allow_undo: bool = False,
) -> GateSetup:
    """Refuse a gate that could not be run or passed."""
    workspace = client.workspace
    current = workspace.load(name)
    name, trials = current.machine.name, trials or workspace.config.defaults.trials
    cases = client.read_cases(name, replace(held_out, held_out=True))
    client.upload(current)
    case_set = stoppable(client, client.upload_cases(cases, held_out=True, graded_by=current.machine), early_stop)
    versioning = Versioning(client, name)
    version = versioning.live_or_none()
    live = version.manifest if version else current.manifest
    if not allow_undo:
        versioning.require_no_undoing(current.manifest)
    if version and live.snapshot != current.snapshot.hash:
        _require_runnable(client, name, version.number)
    attempt = client.service.versions.next_attempt(workspace.project, name, case_set.hash, live.snapshot).attempt
    require_passable(len(cases), trials, attempt=attempt, min_z=min_z)

    notices = [power_notice(len(cases), trials, attempt=attempt, min_z=min_z)]
    if version and (edits := versioning.edits(live.snapshot)):
        _require_unseen(cases, own_cases(workspace, name))
        notices.append(f"The candidate includes what differs from v{version.number} in {named(edits)}.")
    live_trial = None
    if live.model != current.machine.model:  # Otherwise the job's own first call tries that model.
        first = client.upload_cases(cases[:1], held_out=True)
        live_trial = SuiteSpec(machine=live, cases=first, grade=False)
    return GateSetup(
        current, live, version.number if version else None, live_trial, cases, case_set, trials, min_z, notices
    )


def _require_unseen(held_out: list[Case], training: list[Case]) -> None:
    """A job never learns from held-out cases, but a person made these edits with the training cases in view."""
    if shared := also_in(held_out, training, by=identity):
        raise MachineError(
            f"{len(shared):,} of {len(held_out):,} held-out cases are training cases too, so they cannot test your "
            f"edits. Take them out of the held-out cases: {excerpt(', '.join(case.id for case in shared), 300)}"
        )


def _require_runnable(client: Client, name: str, version: int) -> None:
    try:
        require_agent_starts(client.load(name, version).machine)
    except MachineError as error:
        raise MachineError(
            f"The gate cannot run v{version}, the live version of {name}. {error} "
            f"To replace it with the working tree: machine commit {name} --edits --force"
        ) from None


def stoppable(client: Client, cases: CaseSet, early_stop: bool | None) -> CaseSet:
    """The choice travels with the cases, and so reaches the gate through whatever job ends there."""
    chosen = client.workspace.config.defaults.early_stop if early_stop is None else early_stop
    return cases.model_copy(update={"early_stop": chosen})


def proposal(client: Client, setup: GateSetup, options: JobOptions, margin: float = 0) -> tuple[GateSpec, JobOptions]:
    """The working tree as a candidate. `options`' model becomes the candidate's, and leaves the live side alone."""
    current = setup.current
    if not options.models.model:
        if setup.version is None:
            raise MachineError(
                f"{current.machine.name} has no version to measure edits against. It gets v1 from its first suite on "
                f"a real model: machine suite {current.machine.name}"
            )
        if current.snapshot.hash == setup.live.snapshot:
            raise MachineError(
                f"There is nothing to propose: the files of {current.machine.name} are those of "
                f"v{setup.version}. Edit them, or give --model."
            )
        require_real_difference(current, client.service.machines.get_snapshot(setup.live.snapshot))
        return setup.gate(current.manifest, "edits", margin), options

    model = client.model_options(options.models).recorded_model
    candidate = load_snapshot(revised(current.snapshot, model_files(model)))
    if candidate.machine.model != model:
        raise MachineError(
            f"{current.machine.name} does not read its model from model.json, so a commit could not change it. "
            f'In its machine.py, write: model=model_from(__file__, "{current.machine.model}")'
        )
    rest = replace(options, models=options.models.model_copy(update={"model": None}))
    return setup.gate(client.upload(candidate), f"model {model}", margin), rest
