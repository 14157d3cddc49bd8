"""These commands run a team: its members, rate limits, workers, schedules and notifications."""

from typing import Annotated

from typer import Argument

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import styled
from machine_api.cli.views.jobs import queues_table
from machine_api.operations.team import AddChannel, AddMember, AddSchedule, Prune, RotateToken, SetRateLimit
from machine_api.service.records import every
from machine_api.service.team import Invitation
from machine_core.records.text import plural

Id = Annotated[str, Argument(help="Give its id, or the first characters of its id.")]


def add_member(shell: Shell, request: AddMember) -> None:
    _show_token(shell, shell.client.perform(request))


def rotate_token(shell: Shell, request: RotateToken) -> None:
    _show_token(shell, shell.client.perform(request))


def _show_token(shell: Shell, invitation: Invitation) -> None:
    shell.terminal.note(f"{invitation.name}'s token, for MACHINE_TOKEN. It is shown only this once:")
    shell.terminal.line(invitation.token)
    shell.terminal.document(invitation)


def list_members(shell: Shell) -> None:
    """List everyone who has had a token."""
    members = list(every(shell.service.team.members))
    shell.terminal.table(
        ["member", "role", "added", "revoked"],
        (
            [m.name, m.role, formats.moment(m.created_at), formats.moment(m.revoked_at) if m.revoked_at else ""]
            for m in members
        ),
    )
    shell.terminal.document(members)


def revoke_member(shell: Shell, name: Annotated[str, Argument(help="Name the member.")]) -> None:
    """Revoke a member's token. Their jobs continue until someone cancels them."""
    shell.terminal.document(shell.service.team.revoke_member(name))
    shell.terminal.line(f"{name}'s token no longer works.")


def set_rate_limit(shell: Shell, request: SetRateLimit) -> None:
    shell.client.perform(request)
    list_rate_limits(shell)


def list_rate_limits(shell: Shell) -> None:
    """List the rate limits."""
    limits = list(every(shell.service.team.rate_limits))
    rows = ((x.target, x.requests_per_minute, x.tokens_per_minute, x.in_flight) for x in limits)
    shell.terminal.table(
        ["target", ">requests a minute", ">tokens a minute", ">in flight"],
        ([target, *(f"{most:,}" if most else "–" for most in rest)] for target, *rest in rows),
    )
    shell.terminal.document(limits)


def workers(shell: Shell) -> None:
    fleet = shell.service.team.fleet()
    shell.terminal.table(
        ["worker", ">pid", "release", "~queues", "tags", "~keys", ">running", "started"],
        (
            [
                styled(worker.name) + styled(" (draining)" * worker.draining, "yellow"),
                str(worker.pid),
                worker.release,
                "its own jobs" if worker.embedded else ", ".join(f"{q} ({n})" for q, n in worker.slots.items()),
                ", ".join(worker.tags),
                ", ".join(worker.providers),
                f"{worker.running:,}",
                formats.moment(worker.started_at),
            ]
            for worker in fleet.workers
        ),
    )
    shell.terminal.line()
    queues_table(shell.terminal, fleet)
    shell.terminal.document(fleet)


def prune(shell: Shell, request: Prune) -> None:
    pruned = shell.client.perform(request)
    rows = f"{plural(pruned.events, 'event')}, {plural(pruned.tasks, 'finished task')}"
    dropped = f"{rows} and the transcripts of {plural(pruned.trajectories, 'run')}"
    shell.terminal.line(f"{'Would drop' if request.dry_run else 'Dropped'} {dropped}.")
    shell.terminal.document(pruned)


def add_schedule(shell: Shell, request: AddSchedule) -> None:
    schedule = shell.client.perform(request)
    first = formats.moment(schedule.next_at)
    shell.terminal.line(f"Schedule {schedule.id} first runs {schedule.suite.machine} at {first}.")
    shell.terminal.document(schedule)


def list_schedules(shell: Shell) -> None:
    """List the schedules, each with the result of its latest suite."""
    found = list(every(shell.service.schedules.find))
    shell.terminal.table(
        ["schedule", "machine", "member", "cron", "next"],
        ([one.id, one.suite.machine, one.member, one.suite.cron, formats.moment(one.next_at)] for one in found),
    )
    for schedule in (one for one in found if one.news):
        shell.terminal.line(f"{schedule.id}: {schedule.news}")
    shell.terminal.document(found)


def remove_schedule(shell: Shell, schedule: Id) -> None:
    """Remove a schedule, so that it starts no more suites."""
    removed = shell.service.schedules.remove(schedule)
    shell.terminal.line(f"Removed schedule {removed.id}.")
    shell.terminal.document(removed)


def add_channel(shell: Shell, request: AddChannel) -> None:
    channel = shell.client.perform(request)
    shell.terminal.line(f"Added channel {channel.id}. To try it: machine notify test {channel.id}")
    if shell.service.is_embedded:
        shell.terminal.note("Notifications are sent while `machine serve` or `machine up` runs on this store.")
    shell.terminal.document(channel)


def list_channels(shell: Shell) -> None:
    """List the channels. Their URLs hold secrets, so only the name of each service is shown."""
    found = list(every(shell.service.notifications.find))
    failing = {one.id: f"since {formats.moment(one.failing_since)}" for one in found if one.failing_since}
    shell.terminal.table(
        ["channel", "service", "~topics", "failing"],
        ([one.id, one.service, ", ".join(one.topics), styled(failing.get(one.id, ""), "red")] for one in found),
    )
    shell.terminal.document(found)


def test_channel(shell: Shell, channel: Id) -> None:
    """Send a test message to a channel."""
    shell.terminal.document(shell.service.notifications.test(channel))
    shell.terminal.line("It was accepted.")


def remove_channel(shell: Shell, channel: Id) -> None:
    """Remove a channel, so that it receives no more notifications."""
    removed = shell.service.notifications.remove(channel)
    shell.terminal.line(f"Removed channel {removed.id}.")
    shell.terminal.document(removed)


MEMBERS = {"add": add_member, "list": list_members, "rotate": rotate_token, "revoke": revoke_member}
RATE_LIMIT = {"set": set_rate_limit, "list": list_rate_limits}
SCHEDULE = {"add": add_schedule, "list": list_schedules, "remove": remove_schedule}
NOTIFY = {"add": add_channel, "list": list_channels, "test": test_channel, "remove": remove_channel}
