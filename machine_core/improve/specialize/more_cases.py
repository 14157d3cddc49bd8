"""More checked cases for a machine that exists already."""

from typing import Literal

from pydantic import Field

from machine_core.improve.specialize.author import topics_request
from machine_core.improve.specialize.brief import Brief
from machine_core.improve.specialize.case_writing import CaseWriter
from machine_core.improve.specialize.draft import ChildDraft
from machine_core.improve.specialize.steps import Author, Written, author
from machine_core.jobs.spec import JobFailed, StagedSpec, Stages, result_of
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet

MAX_DRAFTED_CASES = 500


class Drafted(Record):
    cases: list[Case]
    held_out: bool
    author: str
    wanted: int
    checked: int
    dropped: dict[str, int] = Field(description="How many went for each reason, commonest first.")
    failed_batches: dict[str, int] = Field(description="How many gave no case, for each reason.")


class DraftOptions(Record):
    count: int = Field(20, ge=1, le=MAX_DRAFTED_CASES, description="How many to add.")


class DraftCasesSpec(DraftOptions, StagedSpec):
    """The brief's `parent` is the machine itself."""

    Result = Drafted
    kind: Literal["draft_cases"] = "draft_cases"

    brief: Brief
    author: Author = Field(default_factory=Author)
    held_out: bool = Field(False, description="Which side of the split they are for.")
    known: list[CaseSet] = Field(description="Those that it has, on both sides. The author is not shown them.")

    def routes(self, routing: Routing) -> list[Route]:
        return [self.author.route(routing)]

    def stages(self) -> Stages[Drafted]:
        asking = author(author=self.author, request=topics_request(self.brief))
        written: Written = yield from result_of("topics", asking)
        topics = ChildDraft.read(written.text).topics or [self.brief.focus]
        writer = CaseWriter(self.brief, self.author, self.brief.parent, "draft", self.known)
        pool = yield from writer.write(topics, self.count)
        if not (kept := pool.kept[: self.count]):
            raise JobFailed(
                f"{written.model} wrote no good case in {pool.batches} batches. The commonest reasons:"
                f"{pool.commonest_reasons}\nNo file was written. Try a stronger --author-model."
            )
        return Drafted(
            cases=kept,
            held_out=self.held_out,
            author=written.model,
            wanted=self.count,
            checked=len(pool.kept) + pool.dropped.total(),
            dropped=pool.dropped_but_for(len(kept)),
            failed_batches=dict(pool.failed_batches.most_common()),
        )
