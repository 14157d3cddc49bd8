"""Starting each scheduled suite when it is due, and setting it against the one before."""

from pydantic import ValidationError

from machine_api import formats
from machine_api.service import Service
from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller
from machine_core.records.errors import Forbidden, MachineError, Unavailable, describe
from machine_core.records.text import plural
from machine_workers.store.scheduling import jobs
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.team import members, schedules
from machine_workers.store.team.members import OWNER, Member
from machine_workers.store.team.schedules import Schedule


def keep_schedules(backend: Backend) -> bool:
    """Gives whether there was anything to do."""
    with backend.database.read() as tx:
        found, now = schedules.every(tx, needing_care=True), tx.now
    service, was_busy = Service(Caller(backend, Member(name=OWNER, role="viewer"))), False
    for schedule in found:
        latest = service.jobs.get(schedule.job) if schedule.job else None
        if latest and latest.status == "done":
            changes = {"job": None, **_compared(service, schedule, latest)}
        elif schedule.next_at <= now:
            changes = {"next_at": schedule.suite.next_after(now), **_started(backend, schedule, latest)}
        else:
            continue
        with backend.database.write() as tx:
            schedules.move_on(tx, schedule, **changes)  # type: ignore[arg-type]
        was_busy = True
    return was_busy


def _started(backend: Backend, schedule: Schedule, latest: Job | None) -> dict[str, object]:
    """Every server gives the same key, so there is one job however many try, and whichever of them dies."""
    if latest and latest.status in ("running", "paused"):
        return {"alarm": "failed", "news": f"A time was skipped, since job {latest.job} is still {latest.status}."}
    key, problem = f"schedule {schedule.id} {schedule.next_at:.0f}", ""
    try:
        service = Service(Caller(backend, _member(backend, schedule.member)))
        service.jobs.submit(service.schedules.request(schedule.suite, key))
    except Unavailable:
        raise
    except (MachineError, ValidationError) as error:
        problem = describe(error)
    with backend.database.read() as tx:
        job = jobs.with_key(tx, schedule.member, key)
    return {"job": job.id} if job else {"alarm": "failed", "news": f"It could not start. {problem}"}


def _member(backend: Backend, name: str) -> Member:
    with backend.database.read() as tx:
        if (member := members.get(tx, name)).revoked_at:
            raise Forbidden(f"{name} is no longer a member. Remove the schedule, and add it again.")
    return member


def _compared(service: Service, schedule: Schedule, latest: Job) -> dict[str, object]:
    """One with errors does not become the baseline, or a drop in the cases that it missed would go unseen."""
    if latest.errors:
        errors = f"{latest.errors:,} of {plural(latest.planned, 'trial')}"
        return {"alarm": "failed", "news": f"{errors} ended without a score. See: machine watch {latest.job}"}
    if not schedule.baseline:
        return {"baseline": latest.job, "news": f"Job {latest.job} is the first, so there is none to compare it with."}
    diff = service.experiments.diff(schedule.baseline, latest.job)
    assert diff.score
    score, broken = diff.score, len(diff.regressions)
    change = formats.with_error(score.difference, score.stderr, signed=True)
    moved = f"from {score.before:.3f} to {score.after:.3f} ({change})"
    news = " ".join([f"The score went {moved}, with {plural(broken, 'regression')}.", *diff.drops])
    # With one trial, a case that merely wavers would count as broken.
    has_dropped = diff.drops or (score.difference < 0 and broken and schedule.suite.trials > 1)
    return {
        "baseline": latest.job,
        "news": f"{news} See: machine diff {schedule.baseline} {latest.job}",
        "alarm": "dropped" if has_dropped else None,
    }
