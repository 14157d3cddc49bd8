"""Each operation is written once, as a method. Its HTTP route and its HTTP client both follow from its signature.

A parameter named in the path is part of the path, one typed as a `Record` is the JSON body, and the rest are the query.
"""

import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, cast

from machine_api.service.backend import Backend
from machine_core.records.base import Record
from machine_core.records.errors import Unavailable
from machine_workers.store.team.members import Member, Role

_allowance: ContextVar[Callable[[], float]] = ContextVar("allowance", default=lambda: math.inf)

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound="Resource")

PREFIX = "/v1"


class TimedOut(Unavailable, TimeoutError):
    """A run did not end within its caller's time-out."""


class Deadline:
    """It falls so many seconds from now, or never."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self.seconds

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def for_all_calls(self) -> AbstractContextManager[None]:
        return _allowing(self.left)

    def for_each_call(self) -> AbstractContextManager[None]:
        """This suits work that goes on after the deadline, such as storing the run that missed it."""
        return _allowing(lambda: self.seconds)


def seconds_allowed() -> float:
    """Give the seconds that a call may take if it starts now, on this thread."""
    return _allowance.get()()


@contextmanager
def _allowing(allowance: Callable[[], float]) -> Iterator[None]:
    token = _allowance.set(allowance)
    try:
        yield
    finally:
        _allowance.reset(token)


@dataclass(frozen=True)
class Endpoint:
    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    role: Role
    repeatable: bool
    function: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        """This leaves out `self`."""
        whole = inspect.signature(self.function)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    @cached_property
    def body(self) -> str | None:
        types = {name: parameter.annotation for name, parameter in self.signature.parameters.items()}
        return next((name for name, kind in types.items() if isinstance(kind, type) and issubclass(kind, Record)), None)


class Remote(Protocol):
    def call(self, endpoint: Endpoint, arguments: dict[str, Any]) -> Any: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Caller:
    """A member calls a backend in this process."""

    backend: Backend
    member: Member


class Resource:
    """A resource is a group of operations. Their bodies run, and read these properties, only where the store is."""

    def __init__(self, target: Caller | Remote) -> None:
        self.target = target

    @property
    def backend(self) -> Backend:
        return cast(Caller, self.target).backend

    @property
    def member(self) -> Member:
        return cast(Caller, self.target).member


def endpoint(
    method: Literal["GET", "POST", "PUT", "DELETE"], path: str, role: Role, *, repeatable: bool = True
) -> Callable[[Callable[Concatenate[R, P], T]], Callable[Concatenate[R, P], T]]:
    """`repeatable` says that a client which got no answer may safely ask again."""

    def decorate(function: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
        @wraps(function)
        def with_keys(resource: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
            with resource.backend.keys.in_use():
                return function(resource, *args, **kwargs)

        declared = Endpoint(method, PREFIX + path, role, repeatable, with_keys)

        @wraps(function)
        def call(resource: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if isinstance(resource.target, Caller):
                resource.member.require(role)
                return with_keys(resource, *args, **kwargs)
            return cast(T, resource.target.call(declared, declared.signature.bind(*args, **kwargs).arguments))

        vars(call)["endpoint"] = declared
        return call

    return decorate


def endpoints_of(resource: type[Resource]) -> dict[str, Endpoint]:
    return {name: method.endpoint for name, method in vars(resource).items() if hasattr(method, "endpoint")}
