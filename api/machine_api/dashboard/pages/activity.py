"""What is happening this second?"""

from typing import Literal

from fastapi import APIRouter, Response

from machine_api.dashboard.site import Visiting
from machine_api.service.records import Cursor

router = APIRouter()

Topic = Literal["", "scores", "problems", "feedback", "jobs", "versions"]

_EVENTS = 100
_KINDS: dict[Topic, tuple[str, ...]] = {
    "": (),
    "scores": ("run.graded",),
    "problems": ("run.errored", "run.ungraded", "job.failed", "job.paused"),
    "feedback": ("run.feedback",),
    "jobs": tuple(f"job.{what}" for what in ("submitted", "resumed", "paused", "cancelled", "done", "failed")),
    "versions": ("version.committed", "version.reverted"),
}


@router.get("/activity")
def activity(visit: Visiting, topic: Topic = "", job: str = "", before: Cursor | None = None) -> Response:
    with visit.read() as store:
        root = store.job_row(job).root if job else None
        events = store.latest_events(_KINDS[topic], root, before, _EVENTS)
    return visit.page("activity.html", events=events, topics=_KINDS, topic=topic, job=root, before=before)
