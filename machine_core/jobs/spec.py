"""This is the base of every kind of job, and says how a job of many stages is written."""

import hashlib
from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, get_args

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import RunSummary
from machine_core.models.options import ModelOptions
from machine_core.models.prompt import UNPROVEN_OUTPUT_TOKENS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.money import Nanos
from machine_core.records.savings import ReusePlan

T = TypeVar("T")

Queue = Literal["model", "sandbox", "train", "control"]
QUEUES: tuple[Queue, ...] = get_args(Queue)


class Failure(Record):
    """A child job that failed gives its parent this in place of a result."""

    reason: str


class JobFailed(Exception):
    """A job's stages or a step raise this to end the job, with a reason for the person who asked."""


@dataclass(frozen=True)
class FanOut:
    """These tasks run side by side: one for each trial of each case, or one for each of some stored runs."""

    task: str
    queue: Queue
    cases: CaseSet | None = None
    trials: int = 1
    runs: Sequence[str] = ()
    seed: int | None = None  # of the order in which a new job takes its cases
    first_round: int | None = None  # how many tasks it lets out before its first look, if it may stop early

    @property
    def size(self) -> int:
        return self.cases.size * self.trials if self.cases else len(self.runs)

    @property
    def at_first(self) -> int:
        return min(self.first_round or self.size, self.size)


class JobSpec(Record):
    """A spec says what to do. Each kind adds a literal `kind`, and names the record that it ends with.

    A job first runs its fan-out, if it has one, and then a task of its own, which is named after its kind.
    """

    Result: ClassVar[type[Record]]
    own_queue: ClassVar[Queue] = "control"
    wording: ClassVar[set[str]] = set()  # These fields hold our own prose, which a later release may put otherwise.
    is_step: ClassVar[bool] = False  # Only another job may start a step.
    subject: ClassVar[str] = "machine"  # This field holds the machine that the job is listed under.
    kind: str

    @property
    def fan_out(self) -> FanOut | None:
        return None

    def max_call_cost(self, routing: Routing) -> Nanos:
        """Estimate the most that one of its tasks will reserve at a time. The dispatcher admits tasks by this."""
        return 0

    def uncapped_call(self, routing: Routing, like: Sequence[RunSummary]) -> Nanos:
        """Give what a call might cost if its model ignored the output cap. That is assumed until it has answered."""
        return self._dearest_call(routing, UNPROVEN_OUTPUT_TOKENS) if self.fan_out else 0

    def _dearest_call(self, routing: Routing, output_tokens: int) -> Nanos:
        return max((route.worst_case(0, output_tokens) or 0 for route in self.routes(routing)), default=0)

    def run_costs(self, routing: Routing, like: Sequence[RunSummary]) -> list[Nanos]:
        """Say what each of these stored runs would cost as one of its tasks, at today's prices."""
        return []

    def first_task_cost(self, routing: Routing) -> Nanos:
        """Guess modestly at what a task of many calls costs in all, for want of any run to go by."""
        return 0

    def caution(self, routing: Routing, usual: ModelOptions) -> str | None:
        """Say what its watchers should know from the start. `usual` holds the options that apply by default."""
        return None

    @property
    def manifests(self) -> list[Manifest]:
        """List the machines that the spec names at any depth, its subject first."""
        return [*_found_in({self.subject: None, **dict(self)}, Manifest)]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [*_found_in(self, CaseSet)]

    @property
    def required_tags(self) -> list[str]:
        return sorted({tag for manifest in self.manifests for tag in manifest.requires})

    def routes(self, routing: Routing) -> list[Route]:
        """List every model that the job or its children may call, so that each is priced before anything is spent."""
        return []

    @property
    def digest(self) -> str:
        # Defaults are left out, so that a field added by a later release does not change a stored job's digest.
        return hashlib.sha256(f"{self.kind}{self.model_dump_json(exclude_defaults=True)}".encode()).hexdigest()

    def asks_the_same_as(self, other: "JobSpec") -> bool:
        return self.model_dump_json(exclude=self.wording) == other.model_dump_json(exclude=self.wording)


def _found_in(whole: Record | dict[Any, Any] | list[Any], wanted: type[T]) -> Iterator[T]:
    for part in whole if isinstance(whole, list) else dict(whole).values():
        if isinstance(part, wanted):
            yield part
        elif isinstance(part, list | dict | Record) and not isinstance(part, Manifest):
            yield from _found_in(part, wanted)


@dataclass(frozen=True)
class JobInfo:
    """A worker needs these parts of a job, which change only with its revision."""

    id: str
    root: str
    lineage: str
    project: str
    member: str
    machine: str
    version: str
    first_wave: int
    spec: JobSpec
    routing: Routing
    key: str | None
    reuse: ReusePlan | None


# Yield child jobs by key; receive, by the same keys, each one's result or `Failure`.
Stages: TypeAlias = Generator[Mapping[str, JobSpec], Mapping[str, Any], T]


class StagedSpec(JobSpec):
    @abstractmethod
    def stages(self) -> Stages[Record]:
        """This is replayed over stored results each time the children end, so it uses no I/O, clock or chance.

        A long job may return, in place of a result, a copy of its spec that holds its progress. It goes on as that,
        and its earlier children are never read again. Their keys stay taken.
        """


def result_of(key: str, spec: JobSpec) -> Stages[Any]:
    """Run one child that the job cannot do without."""
    result = (yield {key: spec})[key]
    if isinstance(result, Failure):
        raise JobFailed(f"{key}: {result.reason}")
    return result
