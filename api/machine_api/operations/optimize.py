"""This operation has a model rewrite a machine's instructions."""

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.case_choice import CaseSplit
from machine_api.operations.gate import prepare_gate
from machine_api.options import JobOptions, MachineName
from machine_api.service.records import Job
from machine_api.workspace.trying import AgentChecks
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import revised
from machine_core.improve.optimize.job import OptimizeOptions, OptimizeSpec
from machine_core.improve.optimize.lessons import MOST_OF_A_CAUSE, Focus
from machine_core.records.errors import Caution, MachineError

_PROBE = "Whatever instructions.md may hold."


class Optimize(OptimizeOptions, CaseSplit, JobOptions):
    """If a rewrite wins, the command writes it to instructions.md. If it also passes the gate, `machine commit` makes
    it live. The command exits with code 1 if no rewrite wins."""

    name: MachineName
    job: str | None = Field(
        None, description="With --cause, give the suite that had the failures, or the `explain` job that grouped them."
    )
    cause: str | int | None = Field(
        None,
        description="Aim the rewrites at this cause of failure. Give its number or its words from `machine explain`.",
    )

    def perform(self, client: Client) -> Job:
        if self.rollouts and self.strategy != "gepa":
            raise MachineError("--rollouts is an option of --strategy gepa. The greedy strategy takes --rounds.")
        current = client.workspace.load(self.name)
        AgentChecks(client.keys, self.python).require_instructions_reach(current.machine)
        name, instructions = current.machine.name, _own_instructions(current)
        focus = self._focus(client, name)
        cases, gate = self.training.read(client, name), None
        if self.has_held_out(client, name):
            gate = prepare_gate(client, name, self.held_out, self.trials, self.min_z)
            cases = gate.not_held_out(client, cases)
        else:
            client.notify(Caution(f"{name} has no holdout.json, so a rewrite cannot be put through the gate."))
        if len(cases) == 1 and self.min_z:
            raise MachineError("One training case has no standard error, so no rewrite could win. Give more cases.")
        spec = OptimizeSpec(
            machine=client.upload(current),
            instructions=instructions,
            live=gate.live if gate else current.manifest,
            live_trial=gate and gate.live_trial,
            cases=client.upload_cases(cases, graded_by=current.machine),
            held_out=gate and gate.cases,
            focus=focus,
            **self.given(OptimizeOptions),
        )
        return client.submit(spec, self)

    def _focus(self, client: Client, name: str) -> Focus | None:
        if self.job is None and self.cause is None:
            return None
        if not (self.job and self.cause):
            raise MachineError("Give --job and --cause together. `machine explain JOB` numbers the causes.")
        group = client.service.explanations.group(self.job, str(self.cause))
        if group.machine != name:
            raise MachineError(f"Job {self.job} is of {group.machine}, not of {name}.")
        if group.is_held_out:
            raise MachineError(
                "That cause was found in held-out runs, which a rewrite must never learn from. "
                f"Explain a suite of the training cases instead: machine suite {name}"
            )
        if not group.examples:
            raise MachineError("That group's runs have been pruned. Run the suite again, and explain that one.")
        return Focus(cause=group.cause, runs=group.examples[:MOST_OF_A_CAUSE])


def _own_instructions(loaded: Loaded) -> str:
    """Find them by trying another text in the file, which shows that it is read, and what stands around it."""
    probed = load_snapshot(revised(loaded.snapshot, {INSTRUCTIONS_FILE: _PROBE})).machine.instructions
    before, found, after = probed.partition(_PROBE)
    if not found:
        raise MachineError(
            f"{loaded.machine.name} does not read its instructions from a file of its own. Move them to "
            f"machines/{loaded.machine.name}/{INSTRUCTIONS_FILE}, and write: instructions=instructions_from(__file__)"
        )
    return loaded.machine.instructions.removeprefix(before.rstrip()).removesuffix(after).strip()
