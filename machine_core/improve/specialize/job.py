"""This job writes a child machine, tries it, and writes its cases."""

import json
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from machine_core.definition.loading import marked
from machine_core.definition.manifest import Manifest
from machine_core.improve.specialize.author import child_request, revision_request
from machine_core.improve.specialize.case_writing import CasePool, CaseWriter, why_stopped
from machine_core.improve.specialize.draft import CODE_FILES, Brief, ChildDraft
from machine_core.improve.specialize.screening import split
from machine_core.improve.specialize.steps import Author, Study, Written, author, study, validate_child
from machine_core.improve.specialize.validation import Validation
from machine_core.jobs.spec import JobFailed, StagedSpec, Stages, result_of
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Digest, Record
from machine_core.records.case import Case
from machine_core.records.text import plural

TRAIN_CASES, HOLDOUT_CASES = 20, 8
MAX_TRAIN_CASES, MAX_HOLDOUT_CASES = 200, 100

_TRIES = 3
_REMEDY = "No file was written. Try a stronger --author-model, or another --focus."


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


class SpecializeOptions(Record):
    train_cases: int = Field(TRAIN_CASES, ge=1, le=MAX_TRAIN_CASES, description="Write this many training cases.")
    holdout_cases: int = Field(HOLDOUT_CASES, ge=1, le=MAX_HOLDOUT_CASES, description="Write this many held-out cases.")


class SpecializeSpec(SpecializeOptions, StagedSpec):
    Result = Specialized
    kind: Literal["specialize"] = "specialize"

    brief: Brief
    author: Author = Field(default_factory=Author)
    replaceable: dict[str, dict[str, Digest]] = Field(
        default_factory=dict, description="By slug and file name, the SHA-256 of what the client may overwrite."
    )

    def routes(self, routing: Routing) -> list[Route]:
        return [self.author.route(routing)]

    def stages(self) -> Stages[Specialized]:
        studied: Study = yield from result_of("study", study(brief=self.brief))
        child, tries = yield from self._write_child(studied)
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

    def _write_child(self, studied: Study) -> Stages[tuple[_Child, int]]:
        """A valid child that was sent back to be reconsidered still stands if no better one comes."""
        request = first_request = child_request(self.brief, studied.source)
        valid, has_reconsidered = None, False
        for tries in range(1, _TRIES + 1):
            written: Written = yield from result_of(f"child {tries}", author(author=self.author, request=request))
            draft = ChildDraft.read(written.text)
            errors, validation = list(draft.problems(self.brief)), Validation()
            if errors and written.stop_reason != "finished":
                errors.insert(0, why_stopped(written))
            if draft.can_be_tried:
                trying = validate_child(brief=self.brief, draft=draft, passed=studied.passed, failed=studied.failed)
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

    def _write_cases(self, child: _Child) -> Stages[CasePool]:
        writer = CaseWriter(self.brief, self.author, child.manifest, child.draft.slug)
        pool = yield from writer.write(child.draft.topics, self.train_cases + self.holdout_cases)
        if len(pool.kept) < 2:
            raise JobFailed(
                f"{child.author} wrote {plural(len(pool.kept), 'good case')} in {pool.batches} batches, and a child "
                f"needs 2. The commonest reasons:{pool.commonest_reasons}\n{_REMEDY}"
            )
        return pool

    def _tally(self, pool: CasePool, train: int, holdout: int) -> CaseTally:
        return CaseTally(
            drafted=len(pool.kept) + pool.dropped.total(),
            train=train,
            holdout=holdout,
            wanted=self.train_cases + self.holdout_cases,
            dropped=pool.dropped_but_for(train + holdout),
            failed_batches=dict(pool.failed_batches.most_common()),
        )


def _as_json(cases: list[Case]) -> str:
    return json.dumps([case.model_dump(exclude_defaults=True) for case in cases], indent=2, ensure_ascii=False) + "\n"
