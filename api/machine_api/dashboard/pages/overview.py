"""Is all well?"""

from fastapi import APIRouter, Response

from machine_api.dashboard.site import Visiting
from machine_api.service.records import accounts

router = APIRouter()

_JOBS, _JOBS_WITH_ERRORS = 8, 3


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
        tightest=min(limited, key=lambda account: account.left or 0, default=None),
        scored=dict(sorted(scored.items(), key=lambda machine: -machine[1][-1].at)),
    )
