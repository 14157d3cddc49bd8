"""The service works out which stored runs a new job may take."""

from functools import partial

from machine_api.service.backend import Backend
from machine_core.definition.loading import load_snapshot
from machine_core.jobs.matrix import suites_in
from machine_core.jobs.reuse import RoutedSuite
from machine_core.jobs.spec import JobSpec
from machine_core.records.errors import MachineError
from machine_core.run.conditions import conditions_here
from machine_workers.store.database.connection import Transaction
from machine_workers.store.scheduling.jobs import JobSettings
from machine_workers.store.scheduling.reuse_plans import Planner
from machine_workers.store.versions import snapshots


def planner_for(
    backend: Backend, tx: Transaction, spec: JobSpec, job_settings: JobSettings, chosen_by: str | None
) -> Planner:
    """A server imports nobody's code, and cannot see what its workers have installed. They check that themselves."""
    if not (suites := suites_in(spec)):
        raise MachineError(f"Only a suite or a matrix can reuse runs. A {spec.kind} job makes all of its own.")
    conditions = partial(_conditions, backend, tx) if backend.embedded else None
    return Planner(tx, job_settings.project, suites, job_settings.routing, conditions, chosen_by)


def _conditions(backend: Backend, tx: Transaction, suite: RoutedSuite) -> dict[str, str]:
    loaded = load_snapshot(snapshots.get_snapshot(tx, suite.spec.machine.snapshot))
    return conditions_here(loaded, suite.spec.speaker_routes(suite.routing), backend.settings.run_timeout)
