"""schedule and notify."""

from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.shell import CaseFlags, ModelFlags, Shell, Trials
from machine_api.cli.terminal import styled
from machine_api.service.notifications import NewChannel
from machine_api.service.records import TOPICS, ScheduledSuite, every
from machine_api.workspace.versions import Versioning

Id = Annotated[str, Argument(help="Its id, or the start of it.")]


def add_schedule(
    shell: Shell,
    flags: ModelFlags,
    cases: CaseFlags,
    name: str,
    cron: Annotated[str, Option(help='When, as in "0 6 * * *" or @daily.')],
    timezone: Annotated[str, Option(help="The cron line's, as in Europe/Paris.")] = "UTC",
    trials: Trials = None,
) -> None:
    """Run a suite of the live version at those times, on the cases as they are now. --budget is for each suite."""
    client = shell.client
    live = Versioning(client, name).live()
    first = client.suite_of(client.load(live.machine, live.number), cases.choice, trials)
    suite = ScheduledSuite(
        project=live.project,
        machine=live.machine,
        cron=cron,
        timezone=timezone,
        cases=first.cases,
        trials=first.trials,
        options=client.model_options(flags.options.models),
        budget=client.budget(flags.options),
        concurrency=flags.concurrency or shell.workspace.config.defaults.concurrency,
    )
    schedule = shell.service.schedules.add(suite)
    shell.terminal.line(f"Schedule {schedule.id} first runs {live.machine} at {formats.moment(schedule.next_at)}.")
    shell.terminal.document(schedule)


def list_schedules(shell: Shell) -> None:
    """List the schedules, with how each one's latest suite went."""
    found = list(every(shell.service.schedules.find))
    shell.terminal.table(
        ["schedule", "machine", "member", "cron", "next"],
        ([one.id, one.suite.machine, one.member, one.suite.cron, formats.moment(one.next_at)] for one in found),
    )
    for schedule in (one for one in found if one.news):
        shell.terminal.line(f"{schedule.id}: {schedule.news}")
    shell.terminal.document(found)


def remove_schedule(shell: Shell, schedule: Id) -> None:
    """Start no more of its suites."""
    removed = shell.service.schedules.remove(schedule)
    shell.terminal.line(f"Removed schedule {removed.id}.")
    shell.terminal.document(removed)


def add_channel(
    shell: Shell,
    url: Annotated[str, Argument(help="In Apprise's form, as in slack://TOKEN/#evals or jsons://HOST/PATH.")],
    on: Annotated[str, Option(help="What to tell of, with commas between.")] = ",".join(TOPICS),
) -> None:
    """Send notifications there from now on."""
    topics = [topic.strip() for topic in on.split(",")]
    channel = shell.service.notifications.add(NewChannel.model_validate({"url": url, "topics": topics}))
    shell.terminal.line(f"Added channel {channel.id}. To try it: machine notify test {channel.id}")
    if shell.service.is_embedded:
        shell.terminal.note("Notifications are sent while `machine serve` or `machine up` runs on this store.")
    shell.terminal.document(channel)


def list_channels(shell: Shell) -> None:
    """List where notifications go. Addresses hold secrets, so only each one's service is shown."""
    found = list(every(shell.service.notifications.find))
    failing = {one.id: f"since {formats.moment(one.failing_since)}" for one in found if one.failing_since}
    shell.terminal.table(
        ["channel", "service", "~topics", "failing"],
        ([one.id, one.service, ", ".join(one.topics), styled(failing.get(one.id, ""), "red")] for one in found),
    )
    shell.terminal.document(found)


def test_channel(shell: Shell, channel: Id) -> None:
    """Send one message now."""
    shell.terminal.document(shell.service.notifications.test(channel))
    shell.terminal.line("It was accepted.")


def remove_channel(shell: Shell, channel: Id) -> None:
    """Send nothing more there."""
    removed = shell.service.notifications.remove(channel)
    shell.terminal.line(f"Removed channel {removed.id}.")
    shell.terminal.document(removed)


SCHEDULE = {"add": add_schedule, "list": list_schedules, "remove": remove_schedule}
NOTIFY = {"add": add_channel, "list": list_channels, "test": test_channel, "remove": remove_channel}
