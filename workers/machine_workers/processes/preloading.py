"""A caller and its workers both need these, so they are loaded once, before the first fork."""

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import Routing
from machine_core.records.case import Case
from machine_workers.store.scheduling.workers import WorkerInfo


def preload() -> None:
    PROVIDERS.import_ours()  # Each process asks them all for their keys, to mask those.
    for record in (WorkerInfo, SuiteSpec, Routing, Manifest, Case, Report):
        record.model_rebuild()
