"""These operations search over a machine's loop, and show what the searches tried."""

import random
from pathlib import Path
from typing import Literal

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.case_choice import CaseSplit
from machine_api.operations.gate import prepare_gate
from machine_api.operations.jobs import Resume
from machine_api.operations.outside_proposer import OutsideProposer, write_archive
from machine_api.options import JobOptions, Options
from machine_api.service.proposals import MAX_PROPOSER_SECONDS
from machine_api.service.records import Job, every
from machine_api.workspace.versions import Versioning
from machine_core.improve.evolve.job import EvolveOptions, EvolveSpec
from machine_core.improve.evolve.revision import Revision, RevisionDetail
from machine_core.improve.evolve.steps import SearchOptions, SearchSetup
from machine_core.records.errors import BudgetSpent, Conflict, MachineError
from machine_core.records.money import parse_amount
from machine_core.records.notices import Caution
from machine_core.records.text import excerpt


class Evolve(EvolveOptions, SearchOptions, CaseSplit, JobOptions):
    """The best revision is put through the gate on the held-out cases, and `machine commit` makes it live. It exits 1
    unless that revision passes."""

    name: str
    sample: int | None = Field(None, ge=1, description="Search on only so many of the training cases.")
    proposer: Literal["builtin", "claude"] = Field("builtin", description="`claude` runs Claude Code here.")
    proposer_command: str | None = Field(None, description="Run this agent here, unsandboxed, as the proposer.")
    proposer_seconds: int = Field(
        900, ge=1, le=MAX_PROPOSER_SECONDS, description="An outside proposer's time for each candidate."
    )
    proposer_budget: str | float = Field("0.50", description="An outside proposer's dollars for each candidate.")
    resume: str | None = Field(None, description="A search to go on with, which has an outside proposer.")

    @property
    def must_stay(self) -> str | None:
        is_outside = self.proposer != "builtin" or self.proposer_command is not None
        return "An outside proposer runs on this computer" if is_outside else None

    def perform(self, client: Client) -> Job:
        """An outside proposer runs in this call, which then lasts as long as the search."""
        name, outside = client.workspace.resolve(self.name), self._outside_proposer() if self.must_stay else None
        if self.resume:
            earlier = client.service.jobs.get(self.resume)
            if (earlier.kind, earlier.machine) != ("evolve", name):
                raise MachineError(f"Job {earlier.job} is no search of {name}. `machine jobs` lists those there are.")
            job = Resume(job=earlier.job, **self.given(JobOptions)).perform(client)
        else:
            job = client.submit(self._spec(client, name), self)
        return self._propose_for(client, job, outside) if outside else job

    def _spec(self, client: Client, name: str) -> EvolveSpec:
        training = self.training.read(client, name)
        self.require_held_out(client, name)
        gate = prepare_gate(client, name, self.held_out, self.trials, self.min_z)
        usable = gate.not_held_out(client, training)
        if self.sample is not None and self.sample < len(usable):
            # Every search draws the same cases, so that their scores compare.
            usable = [usable[place] for place in sorted(random.Random(0).sample(range(len(usable)), self.sample))]
        bench = SearchSetup(
            machine=gate.current.manifest,
            cases=client.upload_cases(usable, graded_by=gate.current.machine),
            smoke_case=client.upload_cases(usable[:1]),
            held_out=gate.cases,
            **self.given(SearchOptions),
        )
        return EvolveSpec(
            bench=bench,
            live=gate.live,
            live_trial=gate.live_trial,
            outside_budget=parse_amount(str(self.proposer_budget)) if self.must_stay else None,
            **self.given(EvolveOptions),
        )

    def _outside_proposer(self) -> OutsideProposer:
        if self.proposer == "claude" and self.proposer_command is not None:
            raise MachineError("Give either --proposer claude or --proposer-command, not both.")
        outside = OutsideProposer(
            self.proposer_command, self.proposer_model, self.proposer_turns, self.proposer_seconds
        )
        outside.require_installed()
        return outside

    def _propose_for(self, client: Client, job: Job, outside: OutsideProposer) -> Job:
        while (job := client.follow(job)).reason_code == "awaiting_proposals":
            for wanted in client.service.proposals.wanted(job.job).items:
                client.notify(wanted.spec.assignment)
                try:
                    proposal = outside.serve(client.service, job, wanted)
                except (BudgetSpent, Conflict) as refusal:
                    client.notify(Caution(str(refusal)))
                    return client.service.jobs.get(job.job)
                client.notify(excerpt(proposal.draft.hypothesis if proposal.draft else proposal.failure or "", 300))
            job = Resume(job=job.job, **self.given(JobOptions) | {"budget": None}).perform(client)
        return job


class ShowArchive(Options):
    """It holds every revision that a search has built, with its hypothesis and what came of it."""

    arguments = ("name", "revision")

    name: str
    revision: str | int | None = Field(None, description="Show this one whole, as in r7.")
    to: Path | None = Field(None, description="Write the whole archive, with its traces, to this new folder.")

    def perform(self, client: Client) -> list[Revision] | RevisionDetail | int:
        """Give every revision, or one whole, or the number of files that were written."""
        archive, project, name = client.service.archive, client.workspace.project, Versioning(client, self.name).name
        if self.revision and self.to:
            raise MachineError("--to writes the whole archive. Leave out the revision.")
        if self.to:
            return write_archive(client.service, project, name, self.to)
        if not self.revision:
            return list(every(lambda cursor: archive.find(project, name, cursor=cursor)))
        number = str(self.revision).removeprefix("r")
        if not (number.isdecimal() and len(number) < 10 and int(number)):
            raise MachineError(f"{excerpt(str(self.revision))!r} names no revision. Give one such as r7.")
        return archive.get(int(number), project, name)
