"""The base of every kind of job, and how a job of many stages is written."""

import hashlib
from abc import abstractmethod
from collections.abc import Generator, Mapping
from typing import Any, ClassVar, TypeAlias, TypeVar

from machine_core.definition.case_set import CaseSet
from machine_core.definition.manifest import Manifest
from machine_core.providers.routing import Route, Routing
from machine_core.record import Record

T = TypeVar("T")


class Failure(Record):
    """What a child job that failed gives its parent, in place of a result."""

    reason: str


class JobFailed(Exception):
    """Raised by a job's stages to end it, with a reason for the person who asked."""


class JobSpec(Record):
    """What to do. Each kind adds a literal `kind`, and names the record that it ends with."""

    Result: ClassVar[type[Record]]
    kind: str

    @property
    def manifests(self) -> list[Manifest]:
        """The working-tree machines that the job was asked about, its subject first."""
        return []

    @property
    def case_sets(self) -> list[CaseSet]:
        return []

    def routes(self, routing: Routing) -> list[Route]:
        """Every model that the job or its children may call, so that each is priced before anything is spent."""
        return []

    @property
    def digest(self) -> str:
        # Defaults are left out, so that a field added by a later release does not change a stored job's digest.
        return hashlib.sha256(f"{self.kind}{self.model_dump_json(exclude_defaults=True)}".encode()).hexdigest()


# Yield child jobs by key; receive, by the same keys, each one's result or `Failure`.
Stages: TypeAlias = Generator[Mapping[str, JobSpec], Mapping[str, Any], T]


class StagedSpec(JobSpec):
    @abstractmethod
    def stages(self) -> Stages[Record]:
        """Replayed from the top over stored results each time the children end: no I/O, no clock, no chance."""


def result_of(key: str, spec: JobSpec) -> Stages[Any]:
    """Run one child that the job cannot do without."""
    result = (yield {key: spec})[key]
    if isinstance(result, Failure):
        raise JobFailed(f"{key}: {result.reason}")
    return result
