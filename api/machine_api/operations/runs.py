"""These operations list stored runs, mark them, and export them as traces."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from machine_api.client import Client
from machine_api.options import Options, RunId
from machine_api.service import Service
from machine_api.service.records import Cleared, Feedback, Mark, RunDetail, every
from machine_api.service.runs import Given
from machine_core.jobs.report import RunStatus, RunSummary
from machine_core.models.prompt import ToolSchema, with_case_tools
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_PAGE
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural
from machine_core.traces import atif, dsh


class FindRuns(Options):
    name: str | None = Field(None, description="List only this machine's runs.")
    job: str | None = Field(None, description="List only this job's runs.")
    status: RunStatus | None = Field(None, description="List only the runs that have this status.")
    imperfect: bool = Field(False, description="List only the runs that did not pass.")
    cause: str | None = Field(
        None,
        description="With --job, list only the runs that failed for this cause. Give its number or its words from "
        "`machine explain`.",
    )
    search: str | None = Field(
        None, min_length=1, max_length=200, description="List only the runs that hold this text."
    )

    def perform(self, client: Client) -> Iterator[RunSummary]:
        """The newest come first."""
        job = self.job and client.service.jobs.get(self.job).job
        project = None if job else client.workspace.project
        if self.search:
            return every(partial(self._hits, client, project, job))
        wanted = project, self.name, job, None, self.status, self.imperfect
        return every(partial(client.service.runs.find, *wanted, cause=self.cause))

    def _hits(self, client: Client, project: str | None, job: str | None, cursor: int | None) -> Any:
        """Ask until every run has been searched."""
        filters = self.model_dump(include={"status", "imperfect", "cause"})
        ask = partial(client.service.runs.search, self.search or "", project, self.name, job, cursor=cursor, **filters)
        if (found := ask()).unsearched:
            client.notify(f"Indexing {plural(found.unsearched, 'run')}, which no search has read before.")
        while found.unsearched:
            found = ask()
        return found


class MarkRun(Options):
    """A run's last mark is the one that counts."""

    arguments = ("run", "mark", "text")

    run: RunId
    mark: Literal["good", "bad", "correct", "clear"] = Field(
        description="Choose the mark. `clear` takes back your marks, corrections and reviews."
    )
    text: str | None = Field(
        None, description="Give your reason. With `correct`, give the reply that the run should have made."
    )
    only: Given | None = Field(None, description="With `clear`, take back only this kind.")
    everyone: bool = Field(False, description="With `clear`, remove every member's marks. Only an admin may do this.")

    def perform(self, client: Client) -> Feedback | Cleared:
        if self.mark == "clear":
            return client.service.runs.clear_feedback(self.run, self.everyone, self.only)
        if self.everyone or self.only:
            raise MachineError(f"--{'everyone' if self.everyone else 'only'} goes with `clear`.")
        return client.service.runs.add_feedback(self.run, Mark(mark=self.mark, text=self.text))


Format = Literal["dsh", "atif"]


class Exported(Record):
    files: list[str]
    skipped: dict[str, str] = Field(description="Why each run was left out, by its id.")


class Trace(Options):
    """Without --output, the command prints one run. It never overwrites a file."""

    arguments = ("run",)

    run: str = Field(description="Give the id of a run or a job, or its first characters.")
    format: Format = Field(
        "dsh", description="Choose dsh for a DeepSeek Harness session, or atif for a Harbor trajectory."
    )
    output: Path | None = Field(None, description="Write the files to this folder. For dsh, give the DSH home folder.")

    def perform(self, client: Client) -> Exported | str:
        exporter, found = _Exporter(client, self.format), _find(client.service, self.run)
        if self.output:
            return _write_all(exporter, [found] if isinstance(found, RunDetail) else found, self.output)
        if not isinstance(found, RunDetail):
            raise MachineError("A job makes a file for each run. Say where they go: --output FOLDER")
        if not found.run or not found.run.trajectory:
            raise MachineError(f"Run {found.summary.id} has no transcript, as after `machine prune`.")
        return "".join(exporter.pieces(found.run, found.summary.score))


class _Exporter:
    def __init__(self, client: Client, format: Format) -> None:
        self._client = client
        self._format = format
        self._cwd = client.workspace.root.resolve()
        self._tools = cache(self._tools_in)

    def pieces(self, run: Run, score: float | None) -> list[str]:
        tools = with_case_tools(self._tools(run.machine, run.snapshot), run.tools)
        if self._format == "atif":
            return [json.dumps(atif.document(run, tools, score), indent=2) + "\n"]
        return dsh.lines(run, tools, self._cwd)

    def file(self, run: Run, score: float | None) -> tuple[Path, bytes]:
        pieces = self.pieces(run, score)
        if self._format == "atif":
            return Path(f"{run.id}.json"), "".join(pieces).encode()
        return dsh.path_in_home(run, self._cwd), dsh.compressed(pieces)

    def _tools_in(self, machine: str, snapshot: str) -> Sequence[ToolSchema]:
        """Find them in a version or the working tree. Any other snapshot is someone's code, and not ours to run."""
        find = self._client.service.versions.find
        for version in every(lambda cursor: find(machine=machine, cursor=cursor)):
            if version.manifest.snapshot == snapshot:
                return version.manifest.tools
        with suppress(MachineError):
            if (here := self._client.workspace.load(machine).manifest).snapshot == snapshot:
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


def _write_all(exporter: _Exporter, details: Iterable[RunDetail], folder: Path) -> Exported:
    files, skipped = [], {}
    for detail in details:
        if not detail.run or not detail.run.trajectory:
            skipped[detail.summary.id] = "it has no transcript, as after `machine prune`"
            continue
        name, content = exporter.file(detail.run, detail.summary.score)
        path = folder / name
        if path.exists() and path.read_bytes() != content:
            skipped[detail.summary.id] = f"{path} holds something else; remove it to export again"
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        files.append(str(path))
    return Exported(files=files, skipped=skipped)
