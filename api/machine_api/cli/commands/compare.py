"""compare and propose."""

from typing import Annotated

from typer import Option

from machine_api.cli.following import run_job
from machine_api.cli.gate_options import AllowUndo, EarlyStop, Margin
from machine_api.cli.shell import CaseFlags, Detach, Exit, MinZ, ModelFlags, Shell, Trials, Verbose
from machine_api.cli.views.outcome import present
from machine_api.improve import gate
from machine_api.workspace.git_history import load_at
from machine_api.workspace.trying import require_real_difference
from machine_core.improve.gate.compare import CompareSpec
from machine_core.records.notices import Caution
from machine_core.stats.power import power_notice, require_failable


def compare(
    shell: Shell,
    flags: ModelFlags,
    cases: CaseFlags,
    name: str,
    ref: Annotated[str, Option(help="A git revision: a branch, a tag, a hash, HEAD~2.")] = "HEAD",
    trials: Trials = None,
    min_z: MinZ = 2.0,
    margin: Margin = 0,
    early_stop: EarlyStop = None,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """Both sides are run afresh, and graded by the working tree's rubric. Exits 1 if the working tree is worse, in
    its score or in any criterion."""
    suite = shell.client.suite_spec(name, cases.choice, trials)
    tree = suite.machine
    revision = load_at(shell.workspace, tree.name, ref)
    require_real_difference(shell.workspace.load(name), revision.snapshot)
    require_failable(suite.cases.size, suite.trials, min_z=min_z)
    earlier = shell.client.upload(revision)
    notices = [power_notice(suite.cases.size, suite.trials, min_z=min_z)]
    if earlier.snapshot == tree.snapshot:
        notices.append(Caution(f"{tree.name} is the same at {ref} as in the working tree. Any difference is chance."))
    shell.terminal.notices(notices)
    chosen = gate.stoppable(shell.client, suite.cases, early_stop)
    spec = CompareSpec(
        live=earlier, candidate=tree, current=tree, cases=chosen, trials=suite.trials, min_z=min_z, margin=margin
    )
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)


def propose(
    shell: Shell,
    flags: ModelFlags,
    cases: CaseFlags,
    name: str,
    trials: Trials = None,
    min_z: MinZ = 2.0,
    margin: Margin = 0,
    early_stop: EarlyStop = None,
    allow_undo: AllowUndo = False,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """The candidate is the working tree, with --model as its model if that is given. It is measured against the live
    version on the held-out cases, for which --cases names another file. Exits 1 unless it passes."""
    setup = gate.prepare(shell.client, name, cases.choice, trials, min_z, early_stop=early_stop, allow_undo=allow_undo)
    spec, options = gate.proposal(shell.client, setup, flags.options, margin)
    shell.terminal.notices(setup.notices)
    return present(shell, run_job(shell, spec, options, detach=detach), verbose=verbose)
