"""This brings a store up to date, but never under a process of an older release, which could no longer read it."""

import random
import time
from itertools import count

from machine_core.records.errors import Conflict
from machine_workers.store.database.connection import Database
from machine_workers.store.database.schema import MIGRATIONS, OUR_REVISION, InUse, revision_of

# A short command, or a new process that is reading the revision too, is gone within these tries.
TRIES = 10
_MOST_SECONDS_BETWEEN_TRIES = 0.4
_USERS_NAMED = 12


def migrate(database: Database, target: str = OUR_REVISION) -> None:
    users: list[str] = []
    for tries in count():
        with database.read() as tx:
            found = revision_of(tx.connection)
        if found == target:
            return
        if users and tries >= TRIES:
            raise Conflict(_refusal(database, found, target, users))
        try:
            _upgrade(database, found, target)
        except InUse as in_use:
            users = in_use.users
            time.sleep(random.uniform(0, _MOST_SECONDS_BETWEEN_TRIES))


def _upgrade(database: Database, found: str | None, target: str) -> None:
    database.close()  # While this process imports Alembic, its connection must not keep another from migrating.

    from alembic import command
    from alembic.config import Config

    # Nobody can be at work in an empty store.
    with database.write_alone() if found else database.write() as tx:
        if revision_of(tx.connection) != found:
            return
        if found:
            tx.require_no_older_users()
        config = Config(attributes={"connection": tx.connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, target)


def _refusal(database: Database, found: str | None, target: str, users: list[str]) -> str:
    named = [*users[:_USERS_NAMED], f"{len(users) - _USERS_NAMED} more"] if len(users) > _USERS_NAMED else users
    listed = "".join(f"  {user}\n" for user in named)
    return (
        f"The store at {database.address} must be migrated from schema {found} to {target}, which would break an "
        f"older release. It is still in use by:\n{listed}"
        "Stop these, and try again. Until then, use the older release. Nothing was changed."
    )
