"""These operations find what there is to learn from, and whether a training job could be finished."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import JobRequest
from machine_api.service.pricing import choose_routing, require_callable
from machine_core.improve.train.finetune import FinetuneSpec, TrainPlan
from machine_core.improve.train.selection import ScoredRun
from machine_core.records.errors import MachineError
from machine_workers.store.database.pages import Cursor, Page
from machine_workers.store.improve import checkpoints, good_runs
from machine_workers.store.ledger import accounts


class Training(Resource):
    @endpoint("GET", "/good-runs", "viewer")
    def good_runs(
        self,
        project: str,
        machine: str,
        min_score: Annotated[float, Field(ge=0, le=1)] = 1,
        since: Annotated[float, Field(ge=0, le=2**35, description="In seconds since the epoch.")] = 0,
        cursor: Cursor | None = None,
    ) -> Page[ScoredRun]:
        """Runs that scored well or were marked good, newest first. None is held out, an echo, or last marked bad."""
        with self.backend.database.read() as tx:
            return good_runs.find_good_runs(tx, good_runs.GoodRunFilter(project, machine, min_score, since), cursor)

    @endpoint("POST", "/training-plans", "member")
    def plan(self, request: JobRequest) -> TrainPlan:
        """Refuses a `train` or `finetune` job that could not be finished. Nothing is started."""
        from machine_core.improve.train.job import TrainSpec  # Every command imports the service, and few train.
        from machine_workers.store.improve import training_plan

        spec = request.spec
        if not isinstance(spec, TrainSpec | FinetuneSpec):
            raise MachineError("Only a train or finetune job has a training plan.")
        routing = choose_routing(self, request.options, spec.routes)
        routes = spec.routes(routing)
        with self.backend.database.read() as tx:
            base = checkpoints.trainable_base(tx, routes[0])
            above = accounts.above_a_new_job(tx, self.member.name, request.budget)
            require_callable(self, routes, above)
            if isinstance(spec, TrainSpec):
                return training_plan.plan(tx, request.project, spec, routing, above)
        training_plan.require_training_price(routes[0], base, training_plan.tightest_of(above))
        # A file's tokens are counted by the worker, which has the tokenizer.
        return TrainPlan(base_model=base, based_on=0, sampling_cost=0, training_cost=None, gate_cost=0)
