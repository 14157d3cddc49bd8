"""`specialize`, from top to bottom."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from machine_core.definition.approval import marked
from machine_core.definition.manifest import Manifest
from machine_core.improve.specialize.author import CASES_IN_A_BATCH, cases_request, child_request, revision_request
from machine_core.improve.specialize.draft import CODE_FILES, ChildDraft
from machine_core.improve.specialize.selection import TOPIC, Distinct, split
from machine_core.improve.specialize.steps import (
    Author,
    AuthorSpec,
    Batch,
    ForParent,
    Screened,
    ScreenSpec,
    Study,
    StudySpec,
    ValidateSpec,
    Written,
)
from machine_core.improve.specialize.validation import Validation
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages, result_of
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.ids import Digest
from machine_core.records.text import excerpt, plural

TRAIN_CASES, HOLDOUT_CASES = 20, 8
MAX_TRAIN_CASES, MAX_HOLDOUT_CASES = 200, 100

_TRIES = 3
_BATCHES_PER_NEEDED = 3
_REMEDY = "No file was written. Try a stronger --author-model, or another --focus."
_NEAR_DUPLICATE = "It is a near-duplicate of another case"


class CaseTally(Record):
    drafted: int
    train: int
    holdout: int
    wanted: int
    dropped: dict[str, int] = Field(description="How many went for each reason, commonest first.")
    failed_batches: dict[str, int] = Field(description="How many gave no case, for each reason.")


class Specialized(Record):
    child: Manifest = Field(description="As the sandbox reported it. No snapshot of it is stored.")
    files: dict[str, str] = Field(description="By name in the child's folder. The code is marked as not approved.")
    replaces: dict[str, Digest] = Field(description="The SHA-256 of each file there that may be replaced.")
    author: str
    tries: int
    topics: list[str]
    doubts: list[str]
    cases: CaseTally | None = Field(description="Null where the child keeps the cases it has.")


@dataclass(frozen=True)
class _Child:
    draft: ChildDraft
    manifest: Manifest
    doubts: list[str]
    author: str


@dataclass
class _CasePool:
    distinct: Distinct
    kept: list[Case] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    failed_batches: Counter[str] = field(default_factory=Counter)


class SpecializeSpec(ForParent, StagedSpec):
    Result = Specialized
    kind: Literal["specialize"] = "specialize"

    author: Author = Field(default_factory=Author)
    train_cases: int = Field(TRAIN_CASES, ge=1, le=MAX_TRAIN_CASES)
    holdout_cases: int = Field(HOLDOUT_CASES, ge=1, le=MAX_HOLDOUT_CASES)
    replaceable: dict[str, dict[str, Digest]] = Field(
        default_factory=dict, description="By slug and file name, the SHA-256 of what the client may overwrite."
    )

    def routes(self, routing: Routing) -> list[Route]:
        return [self.author.route(routing)]

    def stages(self) -> Stages[Specialized]:
        study: Study = yield from result_of("study", StudySpec(brief=self.brief))
        child, tries = yield from self._write_child(study)
        files = {name: marked(text) if name in CODE_FILES else text for name, text in child.draft.files.items()}
        tally = None
        if self.brief.reused_have_hidden_tests is None:
            pool = yield from self._write_cases(child)
            train, held_out = split(pool.kept, self.train_cases, self.holdout_cases)
            files = {"cases.json": _as_json(train), "holdout.json": _as_json(held_out), **files}
            tally = self._tally(pool, len(train), len(held_out))
        return Specialized(
            child=child.manifest,
            files=files,
            replaces=self.replaceable.get(child.draft.slug, {}),
            author=child.author,
            tries=tries,
            topics=child.draft.topics,
            doubts=child.doubts,
            cases=tally,
        )

    def _asking(self, request: str) -> AuthorSpec:
        return AuthorSpec(brief=self.brief, author=self.author, request=request)

    def _write_child(self, study: Study) -> Stages[tuple[_Child, int]]:
        """A valid child that was sent back to be reconsidered still stands if no better one comes."""
        request = first_request = child_request(self.brief, study.source)
        valid, has_reconsidered = None, False
        for tries in range(1, _TRIES + 1):
            written: Written = yield from result_of(f"child {tries}", self._asking(request))
            draft = ChildDraft.read(written.text)
            errors, validation = list(draft.problems(self.brief)), Validation()
            if errors and written.stop_reason != "finished":
                errors.insert(0, _why_stopped(written))
            if draft.can_be_tried:
                trying = ValidateSpec(brief=self.brief, draft=draft, passed=study.passed, failed=study.failed)
                validation = yield from result_of(f"validate {tries}", trying)
                errors += validation.errors
            doubts = [] if has_reconsidered else validation.doubts
            if validation.manifest and not errors:
                valid = _Child(draft, validation.manifest, validation.doubts, written.model)
                if not doubts:
                    break
            if written.stop_reason == "context_full":  # the next request would only be longer
                break
            has_reconsidered |= bool(doubts)
            request = revision_request(first_request, written.text, errors, doubts)
        if valid is None:
            listed = "".join(f"\n- {error}" for error in errors)
            raise JobFailed(
                f"{written.model} wrote no valid child in {tries} of {_TRIES} tries. What was wrong with the last:"
                f"{listed}\nRead it with: machine show {written.run}\n{_REMEDY}"
            )
        return valid, tries

    def _write_cases(self, child: _Child) -> Stages[_CasePool]:
        pool, topics = _CasePool(Distinct(self.brief.examples)), child.draft.topics
        wanted = self.train_cases + self.holdout_cases
        asked, most = 0, _BATCHES_PER_NEEDED * math.ceil(wanted / CASES_IN_A_BATCH)
        while len(pool.kept) < wanted and asked < most:
            size = min(math.ceil((wanted - len(pool.kept)) / CASES_IN_A_BATCH), most - asked)
            wave = {number + 1: topics[number % len(topics)] for number in range(asked, asked + size)}
            asked += size
            batches = yield from self._draft_cases(child, wave, pool)
            if batches:
                yield from self._check_cases(child, batches, pool)
        if len(pool.kept) < 2:
            reasons = (pool.dropped + pool.failed_batches).most_common(5)
            listed = "".join(f"\n- {count} × {reason}" for reason, count in reasons)
            raise JobFailed(
                f"{child.author} wrote {plural(len(pool.kept), 'good case')} in {asked} batches, and a child needs 2. "
                f"The commonest reasons:{listed}\n{_REMEDY}"
            )
        return pool

    def _draft_cases(self, child: _Child, wave: dict[int, str], pool: _CasePool) -> Stages[list[Batch]]:
        def request(number: int, topic: str) -> str:
            written = [case for case in pool.kept if case.metadata[TOPIC] == topic]
            return cases_request(self.brief, child.manifest, topic, number, written)

        replies = yield {f"cases {number}": self._asking(request(number, topic)) for number, topic in wave.items()}
        batches = []
        for number, topic in wave.items():
            if isinstance(reply := replies[f"cases {number}"], Failure):
                pool.failed_batches[excerpt(reply.reason, 200)] += 1
            elif not reply.text and reply.stop_reason != "finished":
                pool.failed_batches[_why_stopped(reply)] += 1
            else:
                batches.append(Batch(number=number, topic=topic, reply=reply.text))
        return batches

    def _check_cases(self, child: _Child, batches: list[Batch], pool: _CasePool) -> Stages[None]:
        screening = ScreenSpec(brief=self.brief, slug=child.draft.slug, batches=batches)
        screened: Screened = yield from result_of(f"screen {batches[0].number}", screening)
        pool.dropped.update(map(_kind_of, screened.dropped))
        pool.failed_batches += Counter({"The reply held no case that could be read": screened.empty_batches})
        if screened.case_set is None:
            return
        checking = CheckCasesSpec(cases=screened.case_set)
        report: CaseCheckReport = yield from result_of(f"check {batches[0].number}", checking)
        if unchecked := len(screened.cases) - report.checked:
            raise JobFailed(f"{plural(unchecked, 'case')} could not be checked.")
        discarded = {case.id: _NEAR_DUPLICATE if case.repeats else case.reason for case in report.discarded}
        for case in screened.cases:
            if reason := discarded.get(case.id):
                pool.dropped[_kind_of(reason)] += 1
            elif pool.distinct.admit(case):
                pool.kept.append(case)
            else:
                pool.dropped[_NEAR_DUPLICATE] += 1

    def _tally(self, pool: _CasePool, train: int, holdout: int) -> CaseTally:
        spare = Counter({"It was good, but not needed": len(pool.kept) - train - holdout})
        return CaseTally(
            drafted=len(pool.kept) + pool.dropped.total(),
            train=train,
            holdout=holdout,
            wanted=self.train_cases + self.holdout_cases,
            dropped=dict((pool.dropped + spare).most_common()),
            failed_batches=dict(pool.failed_batches.most_common()),
        )


def _why_stopped(written: Written) -> str:
    if written.stop_reason == "context_full":
        return "The request does not fit the model's context."
    return f"The reply stopped early ({written.stop_reason.replace('_', ' ')})."


def _kind_of(reason: str) -> str:
    """A reason without its particulars, so that like ones are counted together."""
    general = re.sub(r"(?<!\w)'[^']*'", "…", reason)
    return excerpt(re.split(r"[.:](?:\s|$)", general, maxsplit=1)[0], 200)


def _as_json(cases: list[Case]) -> str:
    return json.dumps([case.model_dump(exclude_defaults=True) for case in cases], indent=2, ensure_ascii=False) + "\n"
