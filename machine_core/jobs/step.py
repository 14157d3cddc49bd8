"""A stored step is a named function and its arguments. It runs as a child job, so a replay finds its result stored."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Concatenate, Literal, NamedTuple, ParamSpec, Protocol, get_args

from pydantic import create_model

from machine_core.definition.loading import Loaded
from machine_core.definition.snapshot import Snapshot
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.spec import Failure, JobInfo, JobSpec, Queue, StagedSpec, Stages
from machine_core.models.metered import Meter
from machine_core.models.prompt import Model
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import Case, CaseSet
from machine_core.records.messages import ModelRequest
from machine_core.records.money import Nanos
from machine_core.records.run import Run, Stopwatch
from machine_core.sandbox.protocol import Sandboxes

P = ParamSpec("P")


class Sibling(NamedTuple):
    """A step may read a suite that its parent ran before it."""

    id: str
    machine: str
    result: Report | Failure
    runs: Iterable[RunSummary]  # They can be read once.
    max_call_cost: Nanos


class StepContext(Protocol):
    """A worker gives this to a step. Each method that uses the store is a transaction of its own."""

    job: JobInfo
    meter: Meter
    loaded: Callable[[str], Loaded]
    model: Callable[[Route, Stopwatch, Callable[[ModelRequest], None]], Model]
    sandbox: Sandboxes

    def get_snapshot(self, hash: str) -> Snapshot: ...
    def put_snapshot(self, snapshot: Snapshot) -> None: ...
    def get_cases(self, hash: str) -> list[Case]: ...
    def cases_at(self, hash: str, positions: Sequence[int]) -> list[Case]: ...
    def put_cases(self, given: Sequence[Case], held_out: bool = False) -> CaseSet: ...
    def whole_run(self, run: str) -> Run | None: ...
    def sibling(self, key: str) -> Sibling: ...


class TaskSpec(JobSpec):
    """This job is one task, which may use the store, a model or a sandbox. A crash may make it run twice."""

    @abstractmethod
    def carry_out(self, context: Any) -> Record:
        """The context is a `StepContext`, with whatever a way to improve adds to that."""


# From a step's spec, this gives the route of its model call, the bytes of the request and the cap on its output.
ModelCall = Callable[[Any, Routing], tuple[Route, int, int]]


class _StoredCall(JobSpec):
    is_step: ClassVar[bool] = True
    function: ClassVar[Callable[..., Any]]
    calls: ClassVar[Sequence[ModelCall]] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self if name != "kind"}

    def routes(self, routing: Routing) -> list[Route]:
        return [call(self, routing)[0] for call in self.calls]

    def max_call_cost(self, routing: Routing) -> Nanos:
        calls = (call(self, routing) for call in self.calls)
        return max((route.worst_case(size, cap) or 0 for route, size, cap in calls), default=0)


class _Step(_StoredCall, TaskSpec):
    def carry_out(self, context: Any) -> Any:
        return type(self).function(context, **self.arguments)


class _StagedStep(_StoredCall, StagedSpec):
    def stages(self) -> Any:
        return type(self).function(**self.arguments)


def step(
    queue: Queue = "control", wording: Iterable[str] = (), calls: Sequence[ModelCall] = ()
) -> Callable[[Callable[Concatenate[Any, P], Record]], Callable[P, JobSpec]]:
    """Declare a step. Calling it, without the context, then gives the child job that will run the function.

    The function's name is the job's kind. That and the names of its arguments are stored, so they may never change,
    and a new argument needs a default. `wording` names the arguments that hold our own prose.
    """
    return lambda function: _declared(function, _Step, own_queue=queue, wording=set(wording), calls=calls)


def staged_step(wording: Iterable[str] = ()) -> Callable[[Callable[P, Stages[Record]]], Callable[P, JobSpec]]:
    """Declare a step that has stages of its own. It is replayed as they are, and so is given no context."""
    return lambda function: _declared(function, _StagedStep, wording=set(wording))


def _declared(function: Callable[..., Any], base: type[JobSpec], **settings: Any) -> type[JobSpec]:
    name, signature = function.__name__, inspect.signature(function)
    fields: dict[str, Any] = {"kind": (Literal[name], name)}
    for one in signature.parameters.values():
        if one.kind is one.KEYWORD_ONLY:
            fields[one.name] = one.annotation, ... if one.default is one.empty else one.default
    result = signature.return_annotation
    if base is _StagedStep:  # These give `Stages[Result]`, or `Stages[Result | JobSpec]` if they go on as a new spec.
        result = get_args(result)[-1]
        result = next(iter(get_args(result)), result)
    spec = create_model(name, __base__=base, __module__=function.__module__, **fields)
    for setting, value in {**settings, "function": function, "Result": result}.items():
        setattr(spec, setting, value)
    return spec
