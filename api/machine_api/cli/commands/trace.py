"""trace."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from machine_api.cli.shell import Exit, Shell
from machine_api.service import Service
from machine_api.service.records import RunDetail, every
from machine_core.models.prompt import ToolSchema
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_PAGE
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural
from machine_core.traces import atif, dsh

Format = Literal["dsh", "atif"]


def trace(
    shell: Shell,
    wanted: Annotated[str, Argument(metavar="RUN", help="A run's or a job's id, or the start of it.")],
    format: Annotated[Format, Option(help="A DeepSeek Harness session, or a Harbor trajectory.")] = "dsh",
    output: Annotated[Path | None, Option(help="The folder to write to. For dsh, that is a DSH home.")] = None,
) -> Exit:
    """Without --output, one run is printed. No file is ever overwritten."""
    exporter = _Exporter(shell, format)
    found = _find(shell.service, wanted)
    if output:
        return _write_all(shell, exporter, [found] if isinstance(found, RunDetail) else found, output)
    if not isinstance(found, RunDetail):
        raise MachineError("A job makes a file for each run. Say where they go: --output FOLDER")
    if not found.run or not found.run.trajectory:
        raise MachineError(f"Run {found.summary.id} has no trajectory, as after `machine prune`.")
    pieces = exporter.pieces(found.run, found.summary.score)
    if shell.as_json and format == "dsh":
        shell.terminal.document([json.loads(line) for line in pieces])
    else:
        shell.terminal.raw("".join(pieces))
    return Exit.FINISHED


class _Exporter:
    def __init__(self, shell: Shell, format: Format) -> None:
        self._shell = shell
        self._format = format
        self._cwd = shell.workspace.root.resolve()
        self._tools = cache(self._tools_in)

    def pieces(self, run: Run, score: float | None) -> list[str]:
        tools = self._tools(run.machine, run.snapshot)
        if self._format == "atif":
            return [json.dumps(atif.document(run, tools, score), indent=2) + "\n"]
        return dsh.lines(run, tools, self._cwd)

    def file(self, run: Run, score: float | None) -> tuple[Path, bytes]:
        pieces = self.pieces(run, score)
        if self._format == "atif":
            return Path(f"{run.id}.json"), "".join(pieces).encode()
        return dsh.path_in_home(run, self._cwd), dsh.compressed(pieces)

    def _tools_in(self, machine: str, snapshot: str) -> Sequence[ToolSchema]:
        """From a version or the working tree. Any other snapshot is someone's code, which is not ours to run."""
        find = self._shell.service.versions.find
        for version in every(lambda cursor: find(machine=machine, cursor=cursor)):
            if version.manifest.snapshot == snapshot:
                return version.manifest.tools
        with suppress(MachineError):
            if (here := self._shell.workspace.load(machine).manifest).snapshot == snapshot:
                return here.tools
        return []


def _find(service: Service, wanted: str) -> RunDetail | Iterable[RunDetail]:
    with suppress(NotFound):
        return service.runs.get(wanted)
    try:
        job = service.jobs.get(wanted).job
    except NotFound:
        raise NotFound(f"There is no run or job {excerpt(wanted)!r}. See `machine runs` and `machine jobs`.") from None
    summaries = every(lambda cursor: service.runs.find(job=job, cursor=cursor, limit=MAX_PAGE))
    return (service.runs.get(summary.id) for summary in summaries)


def _write_all(shell: Shell, exporter: _Exporter, details: Iterable[RunDetail], folder: Path) -> Exit:
    files, skipped = [], {}
    for detail in details:
        if not detail.run or not detail.run.trajectory:
            skipped[detail.summary.id] = "it has no trajectory, as after `machine prune`"
            continue
        name, content = exporter.file(detail.run, detail.summary.score)
        path = folder / name
        if path.exists() and path.read_bytes() != content:
            skipped[detail.summary.id] = f"{path} holds something else; remove it to export again"
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        files.append(str(path))
    for run, reason in skipped.items():
        shell.terminal.note(f"Run {run} was left out: {reason}.", "yellow")
    shell.terminal.line(f"Exported {plural(len(files), 'run')} to {folder}.")
    shell.terminal.document({"files": files, "skipped": skipped})
    return Exit.INCOMPLETE if skipped else Exit.FINISHED
