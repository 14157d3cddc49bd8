"""Getting ready to optimize a machine's instructions."""

from dataclasses import replace
from pathlib import Path

from machine_api.client import CaseChoice, Client
from machine_api.improve import gate
from machine_api.workspace.trying import require_instructions_reach_agent
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.improve.gate.revise import revised
from machine_core.improve.optimize.job import OptimizeSpec, Strategy
from machine_core.records.errors import MachineError
from machine_core.records.notices import Caution

_PROBE = "Whatever instructions.md may hold."


def optimize_spec(
    client: Client,
    name: str,
    training: CaseChoice,
    held_out_file: Path | None = None,
    *,
    rounds: int = 3,
    trials: int | None = None,
    min_z: float = 2.0,
    early_stop: bool | None = None,
    optimizer_model: str | None = None,
    strategy: Strategy = "greedy",
    rollouts: int | None = None,
) -> tuple[OptimizeSpec, list[str]]:
    """The job, and what to say before it starts."""
    if rollouts and strategy != "gepa":
        raise MachineError("--rollouts is an option of --strategy gepa. The greedy strategy takes --rounds.")
    workspace = client.workspace
    current = workspace.load(name)
    name, instructions = current.machine.name, _own_instructions(current)
    cases = client.read_cases(name, training)
    if held_out_file or workspace.case_file(name, held_out=True):
        choice = replace(training, file=held_out_file, held_out=False, limit=None)
        setup = gate.prepare(
            client, name, choice if held_out_file else CaseChoice(), trials, min_z, early_stop=early_stop
        )
        cases = setup.not_held_out(cases)
        live, live_trial, held_out, notices = setup.live, setup.live_trial, setup.cases, setup.notices
    else:
        live, live_trial, held_out = current.manifest, None, None
        notices = [Caution(f"{name} has no holdout.json, so a rewrite cannot be put through the gate.")]
    if len(cases) == 1 and min_z:
        raise MachineError("One training case has no standard error, so no rewrite could win. Give more cases.")
    spec = OptimizeSpec(
        machine=client.upload(current),
        instructions=instructions,
        live=live,
        live_trial=live_trial,
        cases=client.upload_cases(cases, graded_by=current.machine),
        held_out=held_out,
        rounds=rounds,
        trials=trials or workspace.config.defaults.trials,
        min_z=min_z,
        optimizer_model=optimizer_model,
        strategy=strategy,
        rollouts=rollouts,
    )
    return spec, notices


def _own_instructions(loaded: Loaded) -> str:
    """Found by trying another text in the file, which shows that it is read, and what stands around it."""
    require_instructions_reach_agent(loaded.machine)
    probed = load_snapshot(revised(loaded.snapshot, {INSTRUCTIONS_FILE: _PROBE})).machine.instructions
    before, found, after = probed.partition(_PROBE)
    if not found:
        raise MachineError(
            f"{loaded.machine.name} does not read its instructions from a file of its own. Move them to "
            f"machines/{loaded.machine.name}/{INSTRUCTIONS_FILE}, and write: instructions=instructions_from(__file__)"
        )
    return loaded.machine.instructions.removeprefix(before.rstrip()).removesuffix(after).strip()
