"""These views list jobs, queues and workers."""

from collections.abc import Iterable

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.terminal import Terminal
from machine_api.service.records import Job
from machine_api.service.team import Fleet


def jobs_table(terminal: Terminal, jobs: Iterable[Job]) -> None:
    terminal.table(
        ["job", "started", "~what", "~label", "~model", "member", "status", ">score", ">done", ">spent"],
        (
            [
                job.job,
                formats.moment(job.created_at),
                job.key or f"{job.kind} {job.machine}",
                job.label or "",
                job.model or "",
                job.member,
                colours.status(job.status) + (f", {job.errors:,} errored" if job.errors else ""),
                "" if job.score is None else f"{job.score:.3f}",
                f"{job.finished:,}/{job.planned:,}",
                formats.money(job.spent, job.unpriced),
            ]
            for job in jobs
        ),
    )


def queues_table(terminal: Terminal, fleet: Fleet) -> None:
    terminal.table(
        ["queue", ">workers", ">slots", ">in flight", ">backlog", ">oldest wait"],
        (
            [
                queue.queue,
                *(f"{count:,}" for count in (queue.workers, queue.slots, queue.in_flight, queue.backlog)),
                formats.duration(queue.oldest_wait) if queue.backlog else "–",
            ]
            for queue in fleet.queues
        ),
    )
