"""These operations run a team: its members, budgets, prices, rate limits, schedules and notifications."""

import time
from collections.abc import Iterator
from itertools import takewhile
from typing import Annotated

from pydantic import Field

from machine_api import formats
from machine_api.client import Client
from machine_api.operations.case_choice import CaseChoice
from machine_api.options import JobOptions, MachineName, Options, Since, SuiteTrials
from machine_api.service.ledger import Budget, Corrected, Correction, JobCorrection
from machine_api.service.notifications import ChannelInfo, NewChannel
from machine_api.service.prices import KnownPrices
from machine_api.service.records import Period, RateLimit, Role, every
from machine_api.service.team import Invitation, NewMember, PruneRequest, Rotation
from machine_api.service.team_records import TOPICS, Dimension, LedgerEntry, Pruned, Schedule, ScheduledSuite, Spending
from machine_api.workspace.versions import Versioning
from machine_core.records.errors import Caution, MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import parse_amount, parse_budget

MemberName = Annotated[str, Field(description="Name the member.")]


class AddMember(Options):
    """Add a member, and print their token."""

    name: MemberName
    role: Role = Field(
        "member", description="A viewer reads, a member also starts jobs, and an admin also manages the team."
    )

    def perform(self, client: Client) -> Invitation:
        return client.service.team.add_member(NewMember(name=self.name, role=self.role))


class RotateToken(Options):
    """Give a member a new token."""

    name: MemberName
    overlap: str = Field(
        "1d", description="Keep the old token working for this long, such as 2h. With 0s, it stops at once."
    )

    def perform(self, client: Client) -> Invitation:
        seconds = 0 if self.overlap == "0" else formats.parse_age(self.overlap)
        invitation = client.service.team.rotate_token(self.name, Rotation(overlap=seconds))
        client.notify(f"The old token works until {formats.moment(time.time() + seconds)}.")
        return invitation


class SetRateLimit(Options):
    """Replace the limits of a provider or a model, which all workers share. Give no limit to remove them all."""

    arguments = ("target",)

    target: str = Field(description="Give PROVIDER or PROVIDER:MODEL, such as tinker:Qwen/Qwen3-8B.")
    requests: int | None = Field(None, ge=1, description="Allow at most this many requests a minute.")
    tokens: int | None = Field(
        None, ge=1, description="Allow at most this many tokens a minute, counting both input and output."
    )
    in_flight: int | None = Field(None, ge=1, description="Allow at most this many calls at once.")

    def perform(self, client: Client) -> None:
        rates = {"requests_per_minute": self.requests, "tokens_per_minute": self.tokens}
        client.service.team.set_rate_limit(RateLimit(target=self.target, in_flight=self.in_flight, **rates))


class Prune(Options):
    """Scores and ledger entries are kept. So are the transcripts of unfinished runs and of runs that have feedback."""

    older_than: str = Field("30d", description="Delete what is older than this, such as 30d or 12h.")
    dry_run: bool = Field(False, description="Count what would be deleted, and delete nothing.")

    def perform(self, client: Client) -> Pruned:
        request = PruneRequest(older_than=formats.parse_age(self.older_than), dry_run=self.dry_run)
        return client.service.team.prune(request)


class AddSchedule(CaseChoice, JobOptions):
    """Schedule a suite of the live version. It uses the cases as they are now, and --budget limits each suite."""

    name: MachineName
    cron: str = Field(description='Run at the times of this cron expression, such as "0 6 * * *" or @daily.')
    timezone: str = Field("UTC", description="Read the cron expression in this time zone, such as Europe/Paris.")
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
    """Add a channel that receives notifications."""

    arguments = ("url",)

    url: str = Field(description="Give the channel's Apprise URL, such as slack://TOKEN/#evals or jsons://HOST/PATH.")
    on: str = Field(",".join(TOPICS), description="Send only these topics, separated by commas.")

    def perform(self, client: Client) -> ChannelInfo:
        topics = [topic.strip() for topic in self.on.split(",")]
        return client.service.notifications.add(NewChannel.model_validate({"url": self.url, "topics": topics}))


class ReadLedger(Options):
    """If a call's cost is only an estimate, `machine budget correct` replaces it with the real cost."""

    by: Dimension = Field("member", description="Group the totals by this.")
    member: str | None = Field(None, description="Show only this member's spending.")
    job: str | None = Field(None, description="Show only the spending of this job and its child jobs.")
    since: Since = None
    entries: bool = Field(False, description="List the entries, newest first, instead of the totals.")
    estimates: bool = Field(False, description="List the entries whose real cost is unknown.")

    def perform(self, client: Client) -> list[Spending] | Iterator[LedgerEntry]:
        book, start = client.service.ledger, formats.parse_since(self.since)
        if not (self.entries or self.estimates):
            return list(every(lambda cursor: book.totals(self.by, self.member, self.job, start, cursor, MAX_PAGE)))
        found = every(lambda cursor: book.entries(self.member, self.job, self.estimates, cursor, MAX_PAGE))
        return (entry for entry in takewhile(lambda entry: entry.at >= start, found) if entry.counts_at >= start)


class SetBudget(Options):
    """Set a spending limit. When you raise it, the jobs that it paused on a server continue by themselves. Other jobs
    need `machine resume`."""

    arguments = ("amount",)

    amount: str | float = Field(description="Give the limit in dollars, or `none` to remove it.")
    member: str | None = Field(None, description="Limit this member instead of the whole team.")
    per: Period = Field(
        "total",
        description="Apply the limit to this period. Days and months are in UTC. If several periods have limits, all "
        "of them apply.",
    )

    def perform(self, client: Client) -> None:
        limit = parse_budget(str(self.amount))
        client.service.ledger.set_budget(Budget(member=self.member, period=self.per, limit=limit))


class CorrectCost(Options):
    """Replace an estimated cost with the real one, by adding an entry to the ledger. `machine ledger --estimates` lists
    the estimates."""

    arguments = ("entry", "dollars")

    entry: str | int | None = Field(
        None, description="Give the estimate's entry number. Leave it out if you give --job."
    )
    dollars: str | float | None = Field(None, description="Give the real cost in dollars, as the provider billed it.")
    job: str | None = Field(
        None, description="Correct all of this job's estimates, so that they add up to the real cost."
    )
    note: str = Field("", description="Store this note with the correction.")

    def perform(self, client: Client) -> LedgerEntry | Corrected:
        words = [str(word) for word in (self.entry, self.dollars) if word is not None]
        if len(words) != (1 if self.job else 2) or not all(map(str.isdecimal, words[:-1])):
            raise MachineError("Give either an entry's number and its real cost, or --job JOB and the real total.")
        book, real_cost = client.service.ledger, parse_amount(words[-1])
        if self.job:
            return book.correct_job(JobCorrection(job=self.job, real_cost=real_cost, note=self.note))
        return book.correct(Correction(entry=int(words[0]), real_cost=real_cost, note=self.note))


class ReadPrices(Options):
    """The prices of other hosted models come from genai-prices, and are not listed here."""

    update: bool = Field(False, description="Download the latest price lists first.")

    def perform(self, client: Client) -> KnownPrices:
        known = client.service.prices.update() if self.update else client.service.prices.get()
        for why in known.unread:
            client.notify(Caution(why))
        return known
