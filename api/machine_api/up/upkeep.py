"""A server does these things by the clock, so that nobody has to watch. Any number of servers may do them at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from machine_api import formats
from machine_api.service import Service, notifications
from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller
from machine_api.service.event_words import in_words
from machine_core.records.errors import Forbidden, MachineError, Unavailable, describe
from machine_core.records.text import excerpt, plural
from machine_workers.store.scheduling import budget_pauses, jobs
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.team import channels, members, schedules
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import OWNER, Member
from machine_workers.store.team.schedules import Schedule

# Chat services act on these even in plain text: they call people, link, or change how the rest is shown.
_INERT = str.maketrans({"@": "\uff20", "<": "\u2039", ">": "\u203a", "[": "\uff3b", "`": "'", "*": "\u2217"})

_IDLE_SECONDS = 1
_STOPPING_SECONDS = 15  # for a notification that is being sent, which would else be sent again

log = logging.getLogger(__name__)


def notify(backend: Backend) -> bool:
    """Send at most one event for each channel. Return whether there was anything to do."""
    with backend.database.read() as tx:
        due = [channel for channel in channels.every(tx) if channels.is_due(tx, channel)]
    for channel in due:
        with backend.database.write() as tx:
            event = channels.claim(tx, channel)
        if event:
            message = _message(Service(Caller(backend, Member(name=OWNER, role="viewer"))), event)
            was_sent = not message or notifications.send(channel, *map(inert, message))
            with backend.database.write() as tx:
                channels.note_outcome(tx, channel, event, was_sent=was_sent)
    return bool(due)


def inert(text: str) -> str:
    """A job's reason may quote a model."""
    return excerpt(text, 1000).translate(_INERT).replace("://", ":\u200b//")


def _message(service: Service, event: Event) -> tuple[str, str] | None:
    """Give a title and a body. None for a single run, since whoever asked for it is waiting for it."""
    data = event.data
    match event.kind.partition("."):
        case "budget", _, _:
            return f"80% of {data['owner']}'s budget is spent", f"{in_words(event)} To raise it: machine budget set"
        case "candidate", _, _:
            command = f"machine commit {data['machine']} {data['candidate']}"
            return f"{data['member']}'s candidate for {data['machine']} passed", f"{data['reason']} To ship: {command}"
        case "schedule", _, what:
            return f"The scheduled suite of {data['machine']} {what}", data["news"]
    assert event.job
    job, status = service.jobs.get(event.job), event.kind.partition(".")[2]
    if job.kind == "run":
        return None
    graded = f"{job.finished:,} of {job.planned:,} finished, with {plural(job.errors, 'error')}." if job.planned else ""
    spent = formats.money(job.spent, job.unpriced)
    body = f"{data['reason'] or graded} It has spent {spent}. See: machine watch {job.job}"
    return f"{job.member}'s {job.kind} of {job.machine} {'failed' if status == 'failed' else f'is {status}'}", body


def keep_schedules(backend: Backend) -> bool:
    """Return whether there was anything to do."""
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
    if latest.score is None and (report := service.jobs.result(latest.job, paged=True).parsed()).unscaled:
        metrics = "".join(f" {line}." for line in formats.leading_metrics(report))
        return {"alarm": "failed", "news": f"Job {latest.job} cannot be compared.{metrics} {report.range_warning}"}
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


@contextmanager
def running_upkeep(backend: Backend) -> Iterator[None]:
    """Each duty has a thread, so that a slow webhook delays no schedule."""
    stopped = threading.Event()
    duties = (notify, keep_schedules, _resume_in_a_new_period)
    threads = [threading.Thread(target=_repeat, args=[duty, backend, stopped], daemon=True) for duty in duties]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopped.set()
        for thread in threads:
            thread.join(_STOPPING_SECONDS)


def _repeat(duty: Callable[[Backend], bool], backend: Backend, stopped: threading.Event) -> None:
    was_busy = False
    while not stopped.wait(0 if was_busy else _IDLE_SECONDS):
        was_busy = False
        try:
            was_busy = duty(backend)
        except Unavailable:
            pass  # the dispatcher says so
        except Exception:
            log.exception("%s failed, and will be tried again.", duty.__name__)


def _resume_in_a_new_period(backend: Backend) -> bool:
    with backend.database.read() as tx:
        if not budget_pauses.in_a_new_period(tx):
            return False
    with backend.database.write() as tx:
        budget_pauses.resume(tx, budget_pauses.in_a_new_period(tx))
    return True
