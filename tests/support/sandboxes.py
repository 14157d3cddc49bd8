import os
from contextlib import contextmanager
from unittest import mock

from machine_core.sandbox.bubblewrap import isolation_problem


def sh(sandbox, script, **options):
    return sandbox.exec("sh", ["-c", script], **options)


@contextmanager
def without_bubblewrap():
    isolation_problem.cache_clear()
    try:
        with mock.patch.dict(os.environ, PATH="/nowhere"):
            yield
    finally:
        isolation_problem.cache_clear()
