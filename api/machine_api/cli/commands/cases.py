"""These are the verbs of `machine cases`."""

from functools import partial

from machine_api.cli.commands.jobs import start_job
from machine_api.cli.registration import Command
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.views import new_cases
from machine_api.cli.views.outcome import present
from machine_api.client import Unfinished
from machine_api.operations.cases import CasesFromRuns, CheckCases, DraftCases
from machine_api.operations.git_cases import ALREADY_A_CASE, CasesFromGit


def draft(shell: Shell, request: DraftCases) -> Exit:
    return start_job(shell, request, view=partial(new_cases.drafted, out=request.out))


def from_runs(shell: Shell, request: CasesFromRuns) -> None:
    cases = shell.client.perform(request)
    shell.terminal.document(new_cases.added(shell.terminal, cases))
    if unanswered := sum(case.expected is None for case in cases.kept):
        shell.terminal.line(f"Without an expected answer: {unanswered:,}. Write one, if a grader needs it.")


def from_git(shell: Shell, request: CasesFromGit) -> Exit:
    try:
        training, held_out = shell.client.perform(request)
    except Unfinished as unfinished:
        return present(shell, unfinished.job)
    document = new_cases.added(shell.terminal, training)
    if held_out.added:
        shell.terminal.line(f"Held out the newest {len(held_out.added):,} in {held_out.file}.")
    if training.kept and not request.restate:
        shell.terminal.line(
            "A commit's message may give its fix away, or leave out names that its tests need. Read the inputs, "
            "or make the cases with --restate to have a model write each as a bug report."
        )
    shell.terminal.document(document | {"held_out": len(held_out.added), "holdout_file": str(held_out.file)})
    return Exit.FINISHED if training.kept or ALREADY_A_CASE in training.dropped else Exit.REFUSED


CASES: dict[str, Command] = {"draft": draft, "from-runs": from_runs, "from-git": from_git, "check": CheckCases}
