"""This brings a store up to date. A revision is the number that its file's name starts with."""

from pathlib import Path

from sqlalchemy import inspect

from machine_core.records.errors import MachineError
from machine_workers.store.database.connection import Database, Transaction

FOLDER = Path(__file__).parents[1] / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (FOLDER / "versions").glob("[0-9]*.py"))


def migrate(database: Database, target: str = REVISIONS[-1]) -> None:
    with database.read() as tx:
        if _revision(tx) == target:
            return  # without the cost of importing Alembic

    from alembic import command
    from alembic.config import Config

    with database.write() as tx:
        if (found := _revision(tx)) not in (None, *REVISIONS):
            raise MachineError(
                f"The store at {database.address} was written by a newer release (schema {found}; this release knows "
                f"up to {REVISIONS[-1]}). Upgrade machine-core. Nothing was changed."
            )
        config = Config(attributes={"connection": tx.connection})
        config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
        command.upgrade(config, target)


def _revision(tx: Transaction) -> str | None:
    if not inspect(tx.connection).has_table("alembic_version"):
        return None
    return tx.connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
