"""The steps that `specialize` cannot take itself, since they call a model, use the store or run code."""

from typing import ClassVar, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.specialize.author import AUTHOR_EFFORT, AUTHOR_MODEL, AUTHOR_OUTPUT_TOKENS
from machine_core.improve.specialize.brief import Brief
from machine_core.improve.specialize.draft import ChildDraft
from machine_core.improve.specialize.validation import Validation
from machine_core.jobs.spec import JobSpec, Queue
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import Name, Route, Routing
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet
from machine_core.records.faults import StopReason
from machine_core.records.money import Nanos


class Author(Record):
    """Its own model and effort, which the options for agents and judges leave alone."""

    model: Name | None = Field(None, description=f"By default {AUTHOR_MODEL}, or the local harness's own.")
    effort: Name | None = Field(None, description=f"By default {AUTHOR_EFFORT} for {AUTHOR_MODEL}, and else none.")

    def route(self, routing: Routing) -> Route:
        model = self.model or PROVIDERS[routing.provider].model_for(AUTHOR_MODEL)
        return routing.route(model, self.effort or (AUTHOR_EFFORT if model == AUTHOR_MODEL else None))


class ForParent(JobSpec):
    brief: Brief

    @property
    def manifests(self) -> list[Manifest]:
        return [self.brief.parent]


class Study(Record):
    source: dict[str, str]
    passed: list[str] = Field(description="Ids of sample runs.")
    failed: list[str]


class StudySpec(ForParent):
    """Gathers what is stored of the parent, and makes sure that it loads in the sandbox before anything is spent."""

    Result = Study
    own_queue: ClassVar[Queue] = "sandbox"
    kind: Literal["study"] = "study"


class Written(Record):
    run: str
    model: str
    text: str
    stop_reason: StopReason


class AuthorSpec(ForParent):
    """One run of the author."""

    Result = Written
    own_queue: ClassVar[Queue] = "model"
    wording: ClassVar[set[str]] = {"request"}
    kind: Literal["author"] = "author"

    author: Author
    request: str

    def routes(self, routing: Routing) -> list[Route]:
        return [self.author.route(routing)]

    def max_call_cost(self, routing: Routing) -> Nanos:
        return self.author.route(routing).worst_case(len(self.request.encode()), AUTHOR_OUTPUT_TOKENS) or 0


class ValidateSpec(ForParent):
    Result = Validation
    own_queue: ClassVar[Queue] = "sandbox"
    kind: Literal["validate_child"] = "validate_child"

    draft: ChildDraft
    passed: list[str]
    failed: list[str]


class Batch(Record):
    number: int
    topic: str
    reply: str


class Screened(Record):
    cases: list[Case]
    case_set: CaseSet | None
    dropped: list[str] = Field(description="A reason for each drafted case that is not among them.")
    empty_batches: int


class ScreenSpec(ForParent):
    """Reads the cases in some replies, and stores those that are worth checking."""

    Result = Screened
    kind: Literal["screen_cases"] = "screen_cases"

    slug: str
    batches: list[Batch]
    known: list[CaseSet] = Field(default_factory=list, description="A case that is like one of these is dropped.")
