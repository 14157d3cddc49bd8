"""The archive of each machine's loops."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.improve.evolve.revision import Revision, RevisionDetail
from machine_core.records.ids import Digest
from machine_workers.store.database.pages import Cursor, Page, PageSize, offset_page
from machine_workers.store.improve import archive
from machine_workers.store.improve.archive_folder import ArchiveFile, ArchiveFolder

Number = Annotated[int, Field(ge=1, lt=2**31)]


class Archive(Resource):
    @endpoint("GET", "/archive", "viewer")
    def find(
        self, project: str, machine: str, job: str | None = None, cursor: Cursor | None = None, limit: PageSize = 200
    ) -> Page[Revision]:
        """The revisions of a machine's loop, or those of one search. Oldest first."""
        with self.backend.database.read() as tx:
            found = archive.find(tx, project, machine)
        return offset_page([revision for revision in found if job in (None, revision.job)], cursor, limit)

    @endpoint("GET", "/archive-files", "viewer")
    def files(
        self,
        project: str,
        machine: str,
        held_out: Digest | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 100,
    ) -> Page[ArchiveFile]:
        """The archive as a proposer reads it, less the revisions that were tried on any case of `held_out`."""
        with self.backend.database.read() as tx:
            return ArchiveFolder(tx, project, machine, held_out).page(cursor or 0, limit)

    @endpoint("GET", "/archive/{number}", "viewer")
    def get(self, number: Number, project: str, machine: str) -> RevisionDetail:
        """One revision with its files, its diff and its scores on each case."""
        with self.backend.database.read() as tx:
            marked = (revision for revision in archive.find(tx, project, machine) if revision.number == number)
            return archive.detail(tx, next(marked, None) or archive.get(tx, project, machine, number))
