"""These operations store and find runs, their scores and people's feedback."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from machine_api.service import Service
from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.config import ProjectName
from machine_core.definition.machine import check_name
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import RunStatus, RunSummary
from machine_core.models.flex import seconds_for_a_call
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError, NotFound
from machine_core.records.run import Run
from machine_core.records.savings import Tier
from machine_core.records.steps import RunStep
from machine_core.records.text import excerpt
from machine_workers.store.database.lookup import Cursor, Page, PageSize
from machine_workers.store.runs import marks, reviews, runs, search
from machine_workers.store.runs.marks import CaseSource, Cleared, Given, Reason
from machine_workers.store.runs.reviews import CriterionReview, CriterionVerdict
from machine_workers.store.runs.runs import Feedback, Mark, Origin, RunDetail, RunFilter, RunRows
from machine_workers.store.runs.search import FoundRuns, Outcome
from machine_workers.store.scheduling import sessions
from machine_workers.store.scheduling.sessions import Process
from machine_workers.store.team import events

__all__ = ["Given", "OutsideRun", "OutsideStep", "Runs"]

_SECONDS_TO_CATCH_UP = 2

SearchText = Annotated[str, Field(max_length=200)]


class OutsideRun(Record):
    """This run was made elsewhere. Its costs are shown with it, but the ledger holds only calls that it metered."""

    project: ProjectName
    run: Run
    scorecard: Scorecard | None = Field(None, description="If it was graded there too.")
    made_by: Process | None = Field(None, description="If it is still under way. Its steps then follow, from 1.")
    tier: Tier | None = Field(None, description="What its calls ask for, which may delay its next step.")

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        if not re.fullmatch("[0-9a-f]{16,32}", self.run.id):
            raise ValueError("a run's id is 16 to 32 hexadecimal digits; leave it out to get one")
        return self


class OutsideStep(Record):
    number: int = Field(ge=1, lt=2**31)
    step: RunStep
    made_by: Process
    is_summary_due: bool = False
    tier: Tier | None = None


class Runs(Resource):
    @endpoint("GET", "/runs", "viewer")
    def find(
        self,
        project: str | None = None,
        machine: str | None = None,
        job: str | None = None,
        member: str | None = None,
        status: RunStatus | None = None,
        imperfect: bool = False,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
        exchanges: bool = False,
        cause: str | None = None,
    ) -> Page[RunSummary]:
        """List runs with their scores, newest first.

        `exchanges` keeps those of chats and sessions, and `cause` those of one group that `explain` gave for `job`.
        """
        wanted = RunFilter(
            project=project,
            machine=machine,
            job=None if cause else job,
            member=member,
            status=status,
            imperfect=imperfect,
            exchanges=exchanges,
            among=self._with_cause(job, cause),
        )
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            return runs.find(tx, wanted, cursor, limit)

    @endpoint("GET", "/search", "viewer")
    def search(
        self,
        text: SearchText = "",
        project: str | None = None,
        machine: str | None = None,
        job: str | None = None,
        case: str | None = None,
        status: RunStatus | None = None,
        imperfect: bool = False,
        outcome: Outcome | None = None,
        cause: str | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 50,
    ) -> FoundRuns:
        """List the runs that have `text`, newest first, each with the place where it stands.

        The text is matched as typed, from the start of a word, whatever its case and accents.
        """
        from machine_workers.store.runs import text_index

        wanted = RunFilter(
            project=project,
            machine=machine,
            job=None if cause else job,
            case_id=case,
            status=status,
            imperfect=imperfect,
            among=self._with_cause(job, cause),
        )
        self.backend.notice_dead_runners()
        if text:
            text_index.catch_up(self.backend.database, _SECONDS_TO_CATCH_UP)
        with self.backend.database.read() as tx:
            return search.find(tx, text, wanted, outcome, cursor, limit)

    def _with_cause(self, job: str | None, cause: str | None) -> list[str] | None:
        if not cause:
            return None
        if not job:
            raise MachineError("--cause needs --job: the suite, or the job in which a model explained it.")
        return Service(self.target).explanations.group(job, cause).runs

    @endpoint("GET", "/runs/{run}", "viewer")
    def get(self, run: str) -> RunDetail:
        """Give one run whole, with every scorecard and all feedback."""
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            return runs.detail(tx, run)

    @endpoint("POST", "/runs", "member")
    def put(self, outside: OutsideRun) -> RunSummary:
        """Store a run made elsewhere. Sending it again replaces it."""
        check_name(outside.run.machine)
        origin = Origin(outside.project, self.member.name)
        rows = RunRows.of(outside.run, origin, outside.scorecard, graded_in="", is_running=bool(outside.made_by))
        with self.backend.database.write() as tx:
            if runs.origin_of(tx, outside.run.id) not in (None, origin):
                raise Conflict(f"Run {outside.run.id} belongs to a job or to another member. Give yours another id.")
            runs.save(tx, [rows])
            if outside.made_by:
                sessions.renew_lease(tx, outside.run.id, outside.made_by, self._lease_seconds(outside.tier))
            else:
                events.emit(tx, [runs.news(rows.summary)])
        return rows.summary

    @endpoint("POST", "/runs/{run}/steps", "member")
    def add_step(self, run: str, added: OutsideStep) -> bool:
        """Add a step to your run under way. If the answer is false, the run was given up, so send it whole again."""
        with self.backend.database.read() as tx:
            origin = runs.origin_of(tx, run)
            if origin is None or origin != Origin(origin.project, self.member.name):
                raise NotFound(f"You have no run {excerpt(run)!r} outside a job. Store it first, with `made_by`.")
            so_far = runs.whole(tx, run, before=added.number) if added.is_summary_due else None
        summed_up = []
        if so_far:
            added.step.apply_to(so_far)
            summed_up.append(RunRows.of(so_far, origin, None, graded_in="", with_trajectory=False, is_running=True))
        with self.backend.database.write() as tx:
            if is_kept := sessions.add_step(tx, run, added.number, added.step):
                sessions.renew_lease(tx, run, added.made_by, self._lease_seconds(added.tier))
                runs.save(tx, summed_up)
        return is_kept

    def _lease_seconds(self, tier: Tier | None) -> float:
        return seconds_for_a_call(tier, self.backend.settings.task_timeout)

    @endpoint("POST", "/runs/{run}/feedback", "member", repeatable=False)
    def add_feedback(self, run: str, mark: Mark) -> Feedback:
        """Mark a run good or bad, or say what its reply should have been."""
        with self.backend.database.write() as tx:
            return runs.add_feedback(tx, run, self.member.name, mark)

    @endpoint("PUT", "/runs/{run}/review", "member")
    def review(self, run: str, verdict: CriterionVerdict) -> CriterionReview:
        """Say whether a run meets one criterion, for `agree --with feedback`. It replaces your earlier verdict."""
        with self.backend.database.write() as tx:
            return reviews.put(tx, run, self.member.name, verdict)

    @endpoint("DELETE", "/runs/{run}/feedback", "member")
    def clear_feedback(self, run: str, everyone: bool = False, only: Given | None = None) -> Cleared:
        """Take back your marks, corrections and reviews, or `only` one kind. An admin may take back everyone's."""
        if everyone:
            self.member.require("admin", "take back other members' marks")
        with self.backend.database.write() as tx:
            return marks.clear(tx, run, self.member.name, only, everyone=everyone)

    @endpoint("GET", "/case-sources", "viewer")
    def case_sources(
        self,
        project: str,
        machine: str,
        only: Reason | None = None,
        since: Annotated[float, Field(ge=0, le=2**35, description="In seconds since the epoch.")] = 0,
        cursor: Cursor | None = None,
    ) -> Page[CaseSource]:
        """List the runs that were marked, corrected or failed, each as a case, newest first."""
        with self.backend.database.read() as tx:
            return marks.case_sources(tx, project, machine, only, since, cursor)

    @endpoint("GET", "/feedback", "viewer")
    def feedback(self, run: str | None = None, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[Feedback]:
        """List them newest first."""
        with self.backend.database.read() as tx:
            return runs.find_feedback(tx, run, cursor, limit)
