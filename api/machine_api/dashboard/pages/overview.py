"""These pages show whether all is well, and what is happening. A stream tells open pages when to fetch again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from machine_api.dashboard.site import Visit, Visiting
from machine_api.service.event_words import in_words
from machine_api.service.records import Cursor, accounts
from machine_core.records.errors import MachineError

router = APIRouter()

_JOBS, _JOBS_WITH_ERRORS = 8, 3

Topic = Literal["", "scores", "problems", "feedback", "jobs", "versions"]

_EVENTS = 100

_POLL_SECONDS = 0.4
_QUIET_SECONDS = 10  # workers come and go, and time passes, without any event


@router.get("/")
def overview(visit: Visiting) -> Response:
    jobs = visit.service.jobs
    unfinished = [*jobs.find(status="running", limit=_JOBS).items, *jobs.find(status="paused", limit=3).items]
    ended = [job for job in jobs.find(limit=_JOBS).items if job.status not in ("running", "paused")]
    listed = [*unfinished, *ended[: max(2, 5 - len(unfinished))]]
    fleet = visit.service.team.fleet()
    with visit.read() as store:
        mine = store.accounts_of(visit.member.name)
        counts = store.job_counts()
        trained, _ = store.finetunes(0, 3)
        scored = store.recent_scores()
        with_errors = store.done_with_errors(0, _JOBS_WITH_ERRORS).items
        listed = [job for job in listed if job.job not in {one.job for one in with_errors}]
        reports = store.reports([job.job for job in (*listed, *with_errors)])
    sums = visit.site.tally.sums()
    limited = [account for account in mine.values() if account.left is not None]
    return visit.page(
        "overview.html",
        counts=counts,
        jobs=listed,
        with_errors=with_errors,
        reports=reports,
        fleet=fleet,
        finetunes=trained,
        team=mine[accounts.TEAM],
        estimated={period: sums.estimated_in(accounts.TEAM, period, time.time()) for period in ("day", "month")},
        tightest=min(limited, key=lambda account: account.left or 0, default=None),
        scored=dict(sorted(scored.items(), key=lambda machine: -machine[1][-1].at)),
    )


_KINDS: dict[Topic, tuple[str, ...]] = {
    "": (),
    "scores": ("run.graded",),
    "problems": ("run.errored", "run.ungraded", "job.failed", "job.paused", "budget.nearly_spent"),
    "feedback": ("run.feedback",),
    "jobs": tuple(f"job.{what}" for what in ("submitted", "resumed", "paused", "cancelled", "done", "failed")),
    "versions": ("version.committed", "version.reverted"),
}


@router.get("/activity")
def activity(visit: Visiting, topic: Topic = "", job: str = "", before: Cursor | None = None) -> Response:
    with visit.read() as store:
        root = store.job_row(job).root if job else None
        events = store.latest_events(_KINDS[topic], root, before, _EVENTS)
    shown = {"topics": _KINDS, "topic": topic, "job": root, "before": before}
    return visit.page("activity.html", events=events, in_words=in_words, **shown)


@router.get("/changes")
def changes(visit: Visiting) -> Response:
    def latest() -> int:
        """Make a new visit each time, so that revoking a token ends its streams."""
        with Visit(visit.request).read() as store:
            return store.latest_event_id()

    async def follow() -> AsyncIterator[str]:
        before, told, told_at = -1, -1, 0.0
        with suppress(MachineError):
            while not visit.site.is_stopping():
                now = await run_in_threadpool(latest)
                # Each change is told twice, since a run's step may be stored a moment after its event.
                if not now == told == before or time.monotonic() - told_at > _QUIET_SECONDS:
                    before, told, told_at = told, now, time.monotonic()
                    yield f"data: {now}\n\n"
                await asyncio.sleep(_POLL_SECONDS)

    return StreamingResponse(follow(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
