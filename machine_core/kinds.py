"""This module finds the spec of each kind of job by its name, and imports no more than it needs for that."""

import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from importlib import import_module
from operator import or_
from typing import Annotated, Any, TypeAlias, get_args

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler, SerializeAsAny, TypeAdapter

from machine_core.jobs.spec import JobSpec
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt


def every_kind() -> Iterator[tuple[str, type[JobSpec]]]:
    """Yield each kind with its spec, importing the modules one by one. A kind may come more than once."""
    for module in _modules():
        for value in list(vars(import_module(module)).values()):
            if isinstance(value, type(JobSpec)) and issubclass(value, JobSpec):
                yield from ((kind, value) for kind in get_args(value.model_fields["kind"].annotation))


def _modules() -> Iterator[str]:
    """They come in this order so that a suite loads no other kind, and the gate loads no other way to improve."""
    yield "machine_core.jobs.suite"
    for package in ("machine_core.jobs", "machine_core.improve.gate", "machine_core.improve"):
        yield from (module.name for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."))


@cache
def spec_class(kind: str) -> type[JobSpec]:
    if found := next((spec for name, spec in every_kind() if name == kind), None):
        return found
    raise MachineError(f"This release knows no job of the kind {excerpt(kind)!r}. Upgrade machine.")


def _submitted_kinds() -> dict[str, type[JobSpec]]:
    return {kind: spec for kind, spec in every_kind() if not spec.is_step}


def _submitted(given: Any) -> JobSpec:
    """Refuse a step. Submitted alone, `decide` would store any verdict that it was handed."""
    kind = given.get("kind") if isinstance(given, dict) else getattr(given, "kind", None)
    with suppress(MachineError):
        if isinstance(kind, str) and not (spec := spec_class(kind)).is_step:
            return spec.model_validate(given)
    raise ValueError(f"its kind must be one of {', '.join(_submitted_kinds())}")


class _SchemaOfEachKind:
    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        union: Any = Annotated[reduce(or_, _submitted_kinds().values()), Field(discriminator="kind")]
        return handler(TypeAdapter(union).core_schema)


AnySpec: TypeAlias = Annotated[SerializeAsAny[JobSpec], BeforeValidator(_submitted), _SchemaOfEachKind()]
