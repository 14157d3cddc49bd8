"""This shows the archive as a folder of read-only files. Each is made when it is read."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import islice

from sqlalchemy import select

from machine_core.definition.manifest import Manifest
from machine_core.improve.evolve import pages
from machine_core.improve.evolve.revision import Revision, may_change
from machine_core.improve.gate.compare import also_in
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import Record
from machine_core.records.errors import NotFound
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.records.text import excerpt
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.lookup import Page
from machine_workers.store.improve import archive
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import results
from machine_workers.store.versions import snapshots

Reader = Callable[[], str]

_MOST_MATCHES = 40
_FILES_IN_A_REVISION = 2 * MAX_TRIALS_PER_JOB


class ArchiveFile(Record):
    path: str
    text: str


class ArchiveFolder:
    """Given `held_out`, it leaves out every revision that was tried on any of those cases."""

    def __init__(self, tx: Transaction, project: str, machine: str, held_out: str | None) -> None:
        self._tx, self._project, self._machine, self._held_out = tx, project, machine, held_out

    @cached_property
    def revisions(self) -> dict[str, Revision]:
        found = archive.find(self._tx, self._project, self._machine)
        secret = snapshots.get_cases(self._tx, self._held_out) if self._held_out else []
        is_tainted = cache(lambda case_set: bool(also_in(snapshots.get_cases(self._tx, case_set), secret)))
        return {revision.name: revision for revision in found if not (secret and is_tainted(revision.case_set))}

    def files(self, under: str = "") -> Iterator[tuple[str, Reader]]:
        top = under.partition("/")[0]
        wanted = (revision for revision in self.revisions.values() if top in ("", revision.name))
        for files in (self._overview(), *map(self._files_of, wanted)):
            yield from ((path, read) for path, read in files if not under or f"{path}/".startswith(f"{under}/"))

    def page(self, cursor: int, limit: int) -> Page[ArchiveFile]:
        """A page never spans two revisions, so a cursor can name its own, and no page lists the whole archive."""
        number, start = divmod(cursor, _FILES_IN_A_REVISION)
        files = list(self.files(f"r{number}") if number else self._overview())
        items = [ArchiveFile(path=path, text=read()) for path, read in files[start : start + limit]]
        if start + limit < len(files):
            return Page(items=items, next=cursor + limit)
        following = next((one.number for one in self.revisions.values() if one.number > number), None)
        return Page(items=items, next=following and following * _FILES_IN_A_REVISION)

    def listing(self, folder: str) -> str:
        if not folder:
            return "\n".join([*dict(self._overview()), *(f"{name}/" for name in self.revisions)])
        inside = (path.removeprefix(f"{folder}/").partition("/") for path, _ in self.files(folder))
        return "\n".join(dict.fromkeys(name + slash for name, slash, _ in inside)) or self._missing(folder)

    def read(self, path: str) -> str:
        read = dict(self.files(path)).get(path) if path else None
        return read() if read else self._missing(path)

    def grep(self, text: str, under: str) -> Iterator[str]:
        wanted = re.compile(re.escape(text), re.IGNORECASE)
        for path, read in self.files(under):
            for number, line in enumerate(read().splitlines(), 1):
                if found := wanted.search(line):
                    yield f"{path}:{number}: {excerpt(line[max(found.start() - 80, 0) :], 200)}"

    def _missing(self, path: str) -> str:
        raise NotFound(f"The archive has no {excerpt(path)!r}. List the folder above it.")

    def _overview(self) -> Iterator[tuple[str, Reader]]:
        yield "summary.md", lambda: pages.summary(list(self.revisions.values()))
        yield "best-by-case.csv", self._best_by_case

    def _best_by_case(self) -> str:
        """Compare only those that were tried under the newest conditions."""
        found = list(self.revisions.values())
        comparable = (one for one in found if one.measure and one.conditions == found[-1].conditions)
        return pages.best_by_case({one.name: archive.scores_of(self._tx, one) for one in comparable})

    def _files_of(self, revision: Revision) -> Iterator[tuple[str, Reader]]:
        name, whole = revision.name, archive.detail(self._tx, revision)
        texts = {path: text for path, text in whole.files.items() if may_change(path)}  # any other is in the diff
        texts |= {
            "about.md": pages.about(revision),
            "diff.patch": whole.diff,
            "scores.csv": pages.scores(whole.scores),
        }
        yield from ((f"{name}/{path}", partial(str, text)) for path, text in sorted(texts.items()))
        if revision.suite:
            suite = results.job_info(self._tx, revision.suite).spec
            assert isinstance(suite, SuiteSpec)
            columns = tables.runs.c
            query = select(*columns["id", "case_id", "passed"]).where(columns.job == revision.suite)
            for place, run in enumerate(self._tx.all(query.order_by(columns.case_position, columns.number)), 1):
                outcome = {True: "passed", False: "failed", None: "ungraded"}[run.passed]
                case = re.sub(r"[^A-Za-z0-9_-]", "_", run.case_id)[:60]
                yield f"{name}/traces/{outcome}/{place}-{case}.md", partial(self._trace, run.id, suite.graded_by)

    def _trace(self, run: str, rubric: Manifest) -> str:
        stored = runs.detail(self._tx, run)
        if stored.run is None:
            return "This trace has been pruned.\n"
        secret = {name for name, criterion in rubric.criteria.items() if criterion.grader.runs_commands}
        as_first_graded = stored.scorecards[-1] if stored.scorecards else None
        return pages.trace(stored.run, as_first_graded, secret)


def browse(tx: Transaction, job: JobInfo, held_out: str, action: str, path: str, text: str) -> str:
    folder = ArchiveFolder(tx, job.project, job.machine, held_out)
    if action != "grep":
        return folder.read(path) if action == "read" else folder.listing(path)
    lines = list(islice(folder.grep(text, path), _MOST_MATCHES + 1))
    lines[_MOST_MATCHES:] = ["[There are more. Narrow the path.]"] if lines[_MOST_MATCHES:] else []
    return "\n".join(lines) or "No line holds that."


def revision_with_files(
    tx: Transaction, job: JobInfo, held_out: str, number: int
) -> tuple[Revision, dict[str, str]] | None:
    revision = ArchiveFolder(tx, job.project, job.machine, held_out).revisions.get(f"r{number}")
    return (revision, archive.files_of(tx, job.project, job.machine, number)) if revision else None
