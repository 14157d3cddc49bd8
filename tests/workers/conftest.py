from contextlib import closing

import pytest

from machine_workers.store.database.connection import Database


@pytest.fixture
def database(database_url):
    with closing(Database.open(database_url)) as database:
        yield database
