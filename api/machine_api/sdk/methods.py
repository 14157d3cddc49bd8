"""An operation's request model becomes a method here, with the model's fields as its keywords."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any, TypeAlias, TypeVar

from machine_api.client import Operation
from machine_api.options import Options, request_of
from machine_api.sdk.jobs import JobHandle
from machine_api.sdk.work import Work
from machine_api.service.records import Job

T = TypeVar("T")
R = TypeVar("R", bound=Options)
Starts: TypeAlias = Callable[..., JobHandle[T]]


class Performer:
    """A connection and a machine's handle both perform operations, under options that hold for all of them."""

    _work: Work
    _options: dict[str, Any]

    def __init_subclass__(cls) -> None:
        """`help()` and tracebacks then show each generated method under its own name."""
        for name, one in vars(cls).items():
            if hasattr(one, "model"):
                one.__name__, one.__qualname__ = name, f"{cls.__name__}.{name}"

    def _request(self, model: type[R], given: Mapping[str, Any]) -> R:
        usual = {name: value for name, value in self._options.items() if name in model.model_fields}
        return request_of(model, {**usual, **given})

    def _perform(self, model: type[Options], given: Mapping[str, Any]) -> Any:
        request = self._request(model, given)
        outcome, notices = self._work.perform(request)
        return JobHandle(self._work, outcome.job, notices, request) if isinstance(outcome, Job) else outcome


def method(model: type[Operation[T]], *positional: str) -> Callable[..., T]:
    """The fields in `positional` may be given by position. `help()` shows each option with its description."""
    assert issubclass(model, Options)
    fields = {name: field for name, field in model.declared() if name != "name" or name in positional}
    by_position = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", *positional)])

    def call(self: Performer, /, *arguments: Any, **given: Any) -> Any:
        named = {name: given.pop(name) for name in positional if name in given}
        bound = by_position.bind_partial(self, *arguments, **named).arguments
        return bound.pop("self")._perform(model, bound | given)

    keywords = (
        Parameter(name, Parameter.KEYWORD_ONLY, default=fields[name].default)
        for name in fields
        if name not in positional
    )
    firsts = (one.replace(default=None) if one.name != "self" else one for one in by_position.parameters.values())
    vars(call).update(model=model, __signature__=Signature([*firsts, *keywords]))
    helps = (f"{name}: {field.description}" for name, field in fields.items() if field.description)
    call.__doc__ = "\n".join([inspect.cleandoc(model.__doc__ or ""), "", *helps]).strip()
    return call


def job_method(model: type[Operation[Any]], *positional: str) -> Starts[Any]:
    """The operation starts a job, and its method gives that job's handle."""
    return method(model, *positional)
