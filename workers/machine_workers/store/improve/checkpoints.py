"""The store knows the models that were trained here."""

from sqlalchemy import select

from machine_core.jobs.spec import JobInfo
from machine_core.models.providers.tinker import CHECKPOINT_PREFIX
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.errors import MachineError
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import checkpoints, jobs


def add_checkpoint(
    tx: Transaction, job: JobInfo, path: str, state: str | None, base_model: str, trained: Route
) -> None:
    """The job's prices were fixed before this model had a name, so it joins them now."""
    tx.insert_new(checkpoints, {"path": path, "base_model": base_model, "job": job.id, "state": state})
    if trained.price:
        routing = Routing.model_validate_json(tx.run(select(jobs.c.routing).where(jobs.c.id == job.id)).scalar_one())
        priced = routing.model_copy(update={"prices": {**routing.prices, routing.route(path).name: trained.price}})
        changes = {"routing": priced.model_dump_json(), "revision": jobs.c.revision + 1}
        tx.run(jobs.update().where(jobs.c.root == job.root).values(changes))


def base_of(tx: Transaction, model: str) -> str:
    """A model that is no checkpoint of ours is its own base."""
    return str(tx.run(select(checkpoints.c.base_model).where(checkpoints.c.path == model)).scalar() or model)


def trainable_base(tx: Transaction, route: Route) -> str:
    if not route.sender.trains:
        raise MachineError(f"{route.name} cannot be trained. Give --harness tinker, and one of Tinker's models.")
    if (base := base_of(tx, route.model)).startswith(CHECKPOINT_PREFIX):
        raise MachineError(f"{base} was not trained here, so its base model is unknown. Name a base model instead.")
    return base


def bases(tx: Transaction) -> dict[str, str]:
    return {row.path: row.base_model for row in tx.all(select(checkpoints).order_by(checkpoints.c.path))}
