"""These operations read the ledger, and set its limits and prices."""

from collections.abc import Iterator
from itertools import takewhile

from pydantic import Field

from machine_api import formats
from machine_api.client import Client
from machine_api.options import Options, Since
from machine_api.service.ledger import Budget, Corrected, Correction, JobCorrection
from machine_api.service.prices import KnownPrices
from machine_api.service.records import Dimension, LedgerEntry, Period, Spending, every
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.money import parse_amount, parse_budget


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
    """OpenAI's and OpenRouter's come from the genai-prices package, and are not listed."""

    update: bool = Field(False, description="Read Tinker's price list again.")

    def perform(self, client: Client) -> KnownPrices:
        return client.service.prices.update() if self.update else client.service.prices.get()
