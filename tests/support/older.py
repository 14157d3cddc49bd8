"""A process that holds a store as an idle server or chat of 0.2.0 does: with a plain connection, and no row."""

import subprocess
import sys
from contextlib import contextmanager

_PROGRAM = """\
import select, sys
url, is_polling = sys.argv[1], sys.argv[2] == "True"
if url.startswith("sqlite"):
    import sqlite3
    store = sqlite3.connect(url.removeprefix("sqlite:///"))
else:
    import psycopg
    store = psycopg.connect(url, autocommit=True, prepare_threshold=None)
print(store.execute("SELECT version_num FROM alembic_version").fetchall()[0][0], flush=True)
while not select.select([sys.stdin], [], [], 0.2)[0]:
    if is_polling:
        store.execute("SELECT jobs.id FROM jobs").fetchall()
"""


@contextmanager
def older_process(url, *, is_polling=False, prefix=()):
    """It crashes at the end of the block."""
    command = [*prefix, sys.executable, "-c", _PROGRAM, url, str(is_polling)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "0009\n"
            yield process
        finally:
            process.kill()
