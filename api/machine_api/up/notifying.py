"""Telling each channel of the events that it asked for, once."""

from machine_api import formats
from machine_api.service import Service, notifications
from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller
from machine_core.records.money import format_money
from machine_core.records.text import excerpt, plural
from machine_workers.store.team import channels
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import OWNER, Member

# Chat services act on these even in plain text: they call people, link, or change how the rest is shown.
_INERT = str.maketrans({"@": "\uff20", "<": "\u2039", ">": "\u203a", "[": "\uff3b", "`": "'", "*": "\u2217"})


def notify(backend: Backend) -> bool:
    """At most one event for each channel. Gives whether there was anything to do."""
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
    """A title and a body. None for a single run, since whoever asked for it is waiting for it."""
    data = event.data
    match event.kind.partition("."):
        case "budget", _, _:
            per = "" if data["period"] == "total" else f" a {data['period']}"
            used = f"{format_money(data['spent'])} of {format_money(data['limit'])}{per} is spent."
            return f"80% of {data['owner']}'s budget is spent", f"{used} To raise it: machine budget set"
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
