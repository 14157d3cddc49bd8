"""A caller and its workers both need these, so they are loaded once, before the first fork."""

import os
from importlib import import_module

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import Routing
from machine_core.records.case import Case
from machine_workers.store.scheduling.workers import WorkerInfo

_DIALECTS = "machine_workers.store.database.dialects"


def preload() -> None:
    for module in _store_modules():
        import_module(module)
    PROVIDERS.import_ours()  # Each process asks them all for their keys, to mask those.
    for record in (WorkerInfo, SuiteSpec, Routing, Manifest, Case, Report):
        record.model_rebuild()


def _store_modules() -> tuple[str, ...]:
    if os.environ.get("MACHINE_URL"):  # A server's client opens no store.
        return ()
    if os.environ.get("MACHINE_DATABASE_URL", "").startswith("postgres"):
        return "psycopg", f"{_DIALECTS}.postgresql"
    return "sqlite3", f"{_DIALECTS}.sqlite"
