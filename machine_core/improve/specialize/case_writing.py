"""The author is asked for cases, batch after batch, until enough have passed the checks."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.specialize.author import CASES_IN_A_BATCH, cases_request, topics_request
from machine_core.improve.specialize.draft import Brief, ChildDraft
from machine_core.improve.specialize.screening import NEAR_DUPLICATE, TOPIC, Distinct
from machine_core.improve.specialize.steps import Author, Batch, Screened, Written, author, screen_cases
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages, result_of
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import Case, CaseSet
from machine_core.records.text import excerpt, plural

_BATCHES_PER_NEEDED = 3

MAX_DRAFTED_CASES = 500


@dataclass
class CasePool:
    distinct: Distinct
    batches: int = 0
    kept: list[Case] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    failed_batches: Counter[str] = field(default_factory=Counter)

    @property
    def commonest_reasons(self) -> str:
        return "".join(
            f"\n- {count} × {reason}" for reason, count in (self.dropped + self.failed_batches).most_common(5)
        )

    def dropped_but_for(self, used: int) -> dict[str, int]:
        spare = Counter({"It was good, but not needed": len(self.kept) - used})
        return dict((self.dropped + spare).most_common())


@dataclass(frozen=True)
class CaseWriter:
    brief: Brief
    author: Author
    machine: Manifest
    slug: str  # begins each id
    known: list[CaseSet] = field(default_factory=list)  # no new case may be like one of these

    def write(self, topics: list[str], wanted: int) -> Stages[CasePool]:
        """It may end with fewer than are wanted, or with a few more."""
        pool = CasePool(Distinct(self.brief.examples))
        most = _BATCHES_PER_NEEDED * math.ceil(wanted / CASES_IN_A_BATCH)
        while len(pool.kept) < wanted and pool.batches < most:
            size = min(math.ceil((wanted - len(pool.kept)) / CASES_IN_A_BATCH), most - pool.batches)
            wave = {number + 1: topics[number % len(topics)] for number in range(pool.batches, pool.batches + size)}
            pool.batches += size
            if batches := (yield from self._draft_cases(wave, pool)):
                yield from self._check_cases(batches, pool)
        return pool

    def _draft_cases(self, wave: dict[int, str], pool: CasePool) -> Stages[list[Batch]]:
        def request(number: int, topic: str) -> str:
            written = [case for case in pool.kept if case.metadata[TOPIC] == topic]
            return cases_request(self.brief, self.machine, topic, number, written)

        replies = yield {
            f"cases {number}": author(author=self.author, request=request(number, topic))
            for number, topic in wave.items()
        }
        batches = []
        for number, topic in wave.items():
            if isinstance(reply := replies[f"cases {number}"], Failure):
                pool.failed_batches[excerpt(reply.reason, 200)] += 1
            elif not reply.text and reply.stop_reason != "finished":
                pool.failed_batches[why_stopped(reply)] += 1
            else:
                batches.append(Batch(number=number, topic=topic, reply=reply.text))
        return batches

    def _check_cases(self, batches: list[Batch], pool: CasePool) -> Stages[None]:
        screening = screen_cases(brief=self.brief, slug=self.slug, batches=batches, known=self.known)
        screened: Screened = yield from result_of(f"screen {batches[0].number}", screening)
        pool.dropped.update(map(_kind_of, screened.dropped))
        pool.failed_batches += Counter({"The reply held no case that could be read": screened.empty_batches})
        if screened.case_set is None:
            return
        checking = CheckCasesSpec(cases=screened.case_set)
        report: CaseCheckReport = yield from result_of(f"check {batches[0].number}", checking)
        if unchecked := len(screened.cases) - report.checked:
            raise JobFailed(f"{plural(unchecked, 'case')} could not be checked.")
        discarded = {case.id: NEAR_DUPLICATE if case.repeats else case.reason for case in report.discarded}
        for case in screened.cases:
            if reason := discarded.get(case.id):
                pool.dropped[_kind_of(reason)] += 1
            elif pool.distinct.admit(case):
                pool.kept.append(case)
            else:
                pool.dropped[NEAR_DUPLICATE] += 1


def why_stopped(written: Written) -> str:
    if written.stop_reason == "context_full":
        return "The request does not fit the model's context."
    return f"The reply stopped early ({written.stop_reason.replace('_', ' ')})."


def _kind_of(reason: str) -> str:
    """Strip a reason of its particulars, so that like ones are counted together."""
    general = re.sub(r"(?<!\w)'[^']*'", "…", reason)
    return excerpt(re.split(r"[.:](?:\s|$)", general, maxsplit=1)[0], 200)


class Drafted(Record):
    cases: list[Case]
    held_out: bool
    author: str
    wanted: int
    checked: int
    dropped: dict[str, int] = Field(description="How many went for each reason, commonest first.")
    failed_batches: dict[str, int] = Field(description="How many gave no case, for each reason.")


class DraftOptions(Record):
    count: int = Field(20, ge=1, le=MAX_DRAFTED_CASES, description="Add this many cases.")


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
