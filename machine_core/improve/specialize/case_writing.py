"""Asking the author for cases, batch after batch, until enough have passed the checks."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

from machine_core.definition.manifest import Manifest
from machine_core.improve.specialize.author import CASES_IN_A_BATCH, cases_request
from machine_core.improve.specialize.brief import Brief
from machine_core.improve.specialize.selection import NEAR_DUPLICATE, TOPIC, Distinct
from machine_core.improve.specialize.steps import Author, Batch, Screened, Written, author, screen_cases
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.spec import Failure, JobFailed, Stages, result_of
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet
from machine_core.records.text import excerpt, plural

_BATCHES_PER_NEEDED = 3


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
