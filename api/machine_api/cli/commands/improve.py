"""These commands write out or show what improvements work from."""

from machine_api.cli.shell import Shell
from machine_api.cli.views import searches
from machine_api.operations.evolve import ShowArchive
from machine_api.operations.train import Export
from machine_core.records.errors import MachineError
from machine_core.records.text import plural


def export(shell: Shell, request: Export) -> None:
    if shell.as_json and request.out is None:
        raise MachineError("With --json, stdout holds the summary. Give --out FILE for the examples.")
    lines = shell.client.perform(request)
    count = lines if isinstance(lines, int) else sum(bool(shell.terminal.stdout.write(line)) for line in lines)
    shell.terminal.stdout.flush()
    if count:
        shell.terminal.note(f"Wrote {plural(count, 'example')}{f' to {request.out}' if request.out else ''}.")
    else:
        source = request.from_parent or request.name
        shell.terminal.note(f"No run qualifies. Make some with `machine suite {source}`, or lower --min-score.")
    shell.terminal.document({"examples": count, "out": str(request.out)})


def archive(shell: Shell, request: ShowArchive) -> None:
    found, terminal = shell.client.perform(request), shell.terminal
    if isinstance(found, int):
        terminal.line(f"Wrote {plural(found, 'file')} to {request.to}.")
    elif not isinstance(found, list):
        searches.one_revision(terminal, found)
    elif found:
        searches.revisions(terminal, found)
    else:
        terminal.line(f"The archive of {request.name} is empty. Start a search with: machine evolve {request.name}")
    terminal.document({"folder": str(request.to), "files": found} if request.to else found)
