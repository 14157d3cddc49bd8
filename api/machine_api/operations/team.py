"""These operations run a team: its members, rate limits, schedules and notifications, and the size of its store."""

import time

from pydantic import Field

from machine_api import formats
from machine_api.client import Client
from machine_api.operations.case_choice import CaseChoice
from machine_api.options import JobOptions, Options
from machine_api.service.notifications import ChannelInfo, NewChannel
from machine_api.service.records import TOPICS, Pruned, RateLimit, Role, Schedule, ScheduledSuite
from machine_api.service.team import Invitation, NewMember, PruneRequest, Rotation
from machine_api.workspace.versions import Versioning
from machine_core.improve.gate.compare import Trials


class AddMember(Options):
    """Make a token. A viewer reads, a member also submits jobs, and an admin manages the team."""

    name: str
    role: Role = "member"

    def perform(self, client: Client) -> Invitation:
        return client.service.team.add_member(NewMember(name=self.name, role=self.role))


class RotateToken(Options):
    """Make a new token for a member."""

    name: str
    overlap: str = Field("1d", description="How long the old token still works, as in 2h. 0s ends it now.")

    def perform(self, client: Client) -> Invitation:
        seconds = 0 if self.overlap == "0" else formats.parse_age(self.overlap)
        invitation = client.service.team.rotate_token(self.name, Rotation(overlap=seconds))
        client.notify(f"The old token works until {formats.moment(time.time() + seconds)}.")
        return invitation


class SetRateLimit(Options):
    """Replace the target's limits, across all workers. With none given, it has none."""

    arguments = ("target",)

    target: str = Field(description="PROVIDER or PROVIDER:MODEL, as in tinker:Qwen/Qwen3-8B.")
    requests: int | None = Field(None, ge=1, description="The most requests a minute.")
    tokens: int | None = Field(None, ge=1, description="The most tokens a minute, in and out.")
    in_flight: int | None = Field(None, ge=1, description="The most calls at once.")

    def perform(self, client: Client) -> None:
        rates = {"requests_per_minute": self.requests, "tokens_per_minute": self.tokens}
        client.service.team.set_rate_limit(RateLimit(target=self.target, in_flight=self.in_flight, **rates))


class Prune(Options):
    """Scores and ledger entries stay, as do the trajectories of runs with feedback and of unfinished trials."""

    older_than: str = Field("30d", description="An age, as in 30d or 12h.")
    dry_run: bool = Field(False, description="Only count them.")

    def perform(self, client: Client) -> Pruned:
        request = PruneRequest(older_than=formats.parse_age(self.older_than), dry_run=self.dry_run)
        return client.service.team.prune(request)


class AddSchedule(CaseChoice, JobOptions):
    """Run a suite of the live version at those times, on the cases as they are now. --budget is for each suite."""

    name: str
    cron: str = Field(description='When, as in "0 6 * * *" or @daily.')
    timezone: str = Field("UTC", description="The cron line's, as in Europe/Paris.")
    trials: Trials = 3

    def perform(self, client: Client) -> Schedule:
        live = Versioning(client, self.name).live()
        first = self.suite(client, client.load(live.machine, live.number), self.trials)
        request = client.request(first, self)
        suite = ScheduledSuite(
            machine=live.machine,
            cron=self.cron,
            timezone=self.timezone,
            cases=first.cases,
            trials=first.trials,
            **{name: getattr(request, name) for name in ("project", "options", "budget", "concurrency")},
        )
        return client.service.schedules.add(suite)


class AddChannel(Options):
    """Send notifications there from now on."""

    arguments = ("url",)

    url: str = Field(description="In Apprise's form, as in slack://TOKEN/#evals or jsons://HOST/PATH.")
    on: str = Field(",".join(TOPICS), description="What to tell of, with commas between.")

    def perform(self, client: Client) -> ChannelInfo:
        topics = [topic.strip() for topic in self.on.split(",")]
        return client.service.notifications.add(NewChannel.model_validate({"url": self.url, "topics": topics}))
