"""A store's schema has a revision, which is the number that its latest migration's file name starts with."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from machine_core.records.errors import Unavailable

MIGRATIONS = Path(__file__).parents[1] / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
OUR_REVISION = REVISIONS[-1]


class NewerSchema(Unavailable):
    """A later release has migrated the store. It counts as an outage, so that no task fails for it."""

    def __init__(self, message: str, found: str = "") -> None:
        super().__init__(message)
        self.found = found


class InUse(Exception):
    """These processes are using the store, so it may not be migrated."""

    def __init__(self, users: list[str]) -> None:
        self.users = users


def revision_of(connection: Connection) -> str | None:
    """An empty store has none."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def require_known(connection: Connection, address: str) -> None:
    if (found := revision_of(connection)) and found not in REVISIONS:
        raise NewerSchema(
            f"The store at {address} was written by a newer release (schema {found}; this release knows "
            f"up to {OUR_REVISION}). Upgrade machine-core. Nothing was changed.",
            found,
        )
