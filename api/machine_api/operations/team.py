"""These operations run a team: its members, budgets, prices, rate limits, schedules and notifications."""

import time
from collections.abc import Iterator
from itertools import takewhile

from pydantic import Field

from machine_api import formats
from machine_api.client import Client
from machine_api.operations.case_choice import CaseChoice
from machine_api.options import JobOptions, Options, Since, SuiteTrials
from machine_api.service.ledger import Budget, Corrected, Correction, JobCorrection
from machine_api.service.notifications import ChannelInfo, NewChannel
from machine_api.service.prices import KnownPrices
from machine_api.service.records import (
    TOPICS,
    Dimension,
    LedgerEntry,
    Period,
    Pruned,
    RateLimit,
    Role,
    Schedule,
    ScheduledSuite,
    Spending,
    every,
)
from machine_api.service.team import Invitation, NewMember, PruneRequest, Rotation
from machine_api.workspace.versions import Versioning
from machine_core.records.errors import Caution, MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import parse_amount, parse_budget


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
    trials: SuiteTrials = None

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


class ReadLedger(Options):
    """`machine budget correct` brings an estimate to its real cost."""

    by: Dimension = "member"
    member: str | None = Field(None, description="Only this member's spending.")
    job: str | None = Field(None, description="Only this job's, with its children's.")
    since: Since = None
    entries: bool = Field(False, description="List entries, newest first, instead of totals.")
    estimates: bool = Field(False, description="List the entries whose real cost is unknown.")

    def perform(self, client: Client) -> list[Spending] | Iterator[LedgerEntry]:
        book, start = client.service.ledger, formats.parse_since(self.since)
        if not (self.entries or self.estimates):
            return list(every(lambda cursor: book.totals(self.by, self.member, self.job, start, cursor, MAX_PAGE)))
        found = every(lambda cursor: book.entries(self.member, self.job, self.estimates, cursor, MAX_PAGE))
        return (entry for entry in takewhile(lambda entry: entry.at >= start, found) if entry.counts_at >= start)


class SetBudget(Options):
    """Set a limit. Once it is raised, a server's jobs that it paused go on. Others need `machine resume`."""

    arguments = ("amount",)

    amount: str | float = Field(description="Dollars, or `none` to remove the limit.")
    member: str | None = Field(None, description="Limit this member rather than the team.")
    per: Period = Field("total", description="Days and months are UTC's. Limits of several periods all hold.")

    def perform(self, client: Client) -> None:
        limit = parse_budget(str(self.amount))
        client.service.ledger.set_budget(Budget(member=self.member, period=self.per, limit=limit))


class CorrectCost(Options):
    """Bring an estimate from `machine ledger --estimates`, or all of a job's, to the real cost, with new entries."""

    arguments = ("entry", "dollars")

    entry: str | int | None = Field(None, description="The estimate's number. Leave it out with --job.")
    dollars: str | float | None = Field(None, description="The real cost, as the provider billed it.")
    job: str | None = Field(None, description="Correct all of this job's estimates, to DOLLARS in all.")
    note: str = ""

    def perform(self, client: Client) -> LedgerEntry | Corrected:
        words = [str(word) for word in (self.entry, self.dollars) if word is not None]
        if len(words) != (1 if self.job else 2) or not all(map(str.isdecimal, words[:-1])):
            raise MachineError("Give either an entry's number and its real cost, or --job JOB and the real total.")
        book, real_cost = client.service.ledger, parse_amount(words[-1])
        if self.job:
            return book.correct_job(JobCorrection(job=self.job, real_cost=real_cost, note=self.note))
        return book.correct(Correction(entry=int(words[0]), real_cost=real_cost, note=self.note))


class ReadPrices(Options):
    """Other hosted models' prices come from genai-prices, and are not listed."""

    update: bool = Field(False, description="Read every price list again.")

    def perform(self, client: Client) -> KnownPrices:
        known = client.service.prices.update() if self.update else client.service.prices.get()
        for why in known.unread:
            client.notify(Caution(why))
        return known
