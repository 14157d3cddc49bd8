"""This command says why runs failed."""

from machine_api.cli.shell import Detach, Exit, Shell, Verbose
from machine_api.cli.starting import start_job
from machine_api.cli.views.explanations import explanation
from machine_api.operations.explain import Explain


def explain(shell: Shell, request: Explain, verbose: Verbose = False, detach: Detach = False) -> Exit:
    if request.calls_a_model:
        return start_job(shell, request, verbose, detach)
    found = request.without_a_model(shell.client)
    explanation(shell.terminal, found, found.suite, verbose)
    shell.terminal.document(found)
    return Exit.FINISHED
