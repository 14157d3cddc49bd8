"""These operations search over a machine's loop, with our proposer or an outside one, and show what was tried."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from machine_api.client import Client
from machine_api.operations.case_choice import CaseSplit
from machine_api.operations.gate import prepare_gate
from machine_api.operations.jobs import Resume
from machine_api.options import JobOptions, MachineName, Options
from machine_api.service import Service
from machine_api.service.improve import MAX_PROPOSER_SECONDS, HandIn, Start
from machine_api.service.improve_records import WantedProposal
from machine_api.service.records import Job, every
from machine_api.workspace.versions import Versioning
from machine_core.definition.snapshot import MAX_LOOP_BYTES
from machine_core.improve.evolve.job import EvolveOptions, EvolveSpec
from machine_core.improve.evolve.proposer_tools import Prediction, RevisionName, briefing
from machine_core.improve.evolve.revision import Revision, RevisionDetail, RevisionDraft
from machine_core.improve.evolve.steps import Proposal, ProposalRequest, SearchOptions, SearchSetup
from machine_core.models.registry import without_keys
from machine_core.records.errors import BudgetSpent, Caution, Conflict, MachineError, TooLarge, describe
from machine_core.records.files import path_problem
from machine_core.records.limits import MIB
from machine_core.records.money import MAX_AMOUNT, NANOS_PER_DOLLAR, Nanos, from_dollars, parse_amount
from machine_core.records.text import excerpt
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.scratch import scratch_folder

_HOW = """\
The archive is in archive/, and a copy of the parent is in candidate/. Make your change in candidate/, and do not run
it. Then write proposal.json: {"hypothesis": "...", "predicted_gain": 0.05}, the gain being the change of mean score
that you expect. If you started from another revision's files, add "base": "r7". You must propose something."""

_MOST_OUTPUT = 16 * MIB


class _Note(Prediction):
    base: RevisionName | None = None


@dataclass(frozen=True)
class OutsideProposer:
    """This agent program runs on this computer, with the network and its own key, and in no sandbox."""

    command: str | None  # None is Claude Code
    model: str | None
    turns: int
    seconds: float

    def require_installed(self) -> None:
        program = self._command_line(0)[0]
        if not shutil.which(program):
            raise MachineError(f"The proposer {program} was not found. Install it, or give its path.")

    def serve(self, service: Service, search: Job, wanted: WantedProposal) -> Proposal:
        spec = wanted.spec
        with tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            write_archive(service, search.project, search.machine, folder / "archive", spec.bench.held_out.hash)
            (folder / "candidate").mkdir()
            with closing(Folder(folder / "candidate")) as candidate:
                for path, text in service.archive.get(spec.parent, search.project, search.machine).files.items():
                    candidate.write(path, text.encode())
            reservation = service.proposals.start(wanted.job, Start(seconds=self.seconds)).reservation
            cost = proposal = None
            try:
                cost, failure = self._run(folder, spec)
                proposal = _proposal_in(folder, spec.parent, failure)
                return proposal
            finally:
                service.proposals.hand_in(wanted.job, HandIn(reservation=reservation, cost=cost, proposal=proposal))

    def _command_line(self, budget: Nanos) -> Sequence[str]:
        if self.command is None:
            return [
                *("claude", "-p", "--output-format", "json", "--no-session-persistence"),
                *(["--model", self.model] if self.model else []),
                *("--max-turns", str(self.turns), "--max-budget-usd", _dollars(budget)),
                *("--permission-mode", "acceptEdits", "--disallowedTools", "Bash,WebFetch,WebSearch"),
            ]
        try:
            program, *arguments = shlex.split(self.command)
        except ValueError:
            raise MachineError("--proposer-command takes a program and its arguments, quoted as in a shell.") from None
        return [str(Path(program).absolute()) if "/" in program else program, *arguments]

    def _run(self, folder: Path, spec: ProposalRequest) -> tuple[Nanos | None, str | None]:
        """Give the cost that it reported, and what went wrong."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("MACHINE_")}
        variables |= {"PROPOSER_MAX_TURNS": str(self.turns), "PROPOSER_MAX_USD": _dollars(spec.most_cost)}
        variables |= {"PROPOSER_MODEL": self.model or ""}
        prompt = "\n\n".join([briefing(spec.bench), _HOW, spec.assignment]).encode()
        command, failure = self._command_line(spec.most_cost), None
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                child = subprocess.Popen(
                    command, cwd=folder, env=variables, stdin=subprocess.PIPE, stdout=out, stderr=err, process_group=0
                )
            except OSError as error:
                return 0, f"It did not start: {error.strerror}."
            with child:
                try:
                    child.communicate(prompt, self.seconds)
                except subprocess.TimeoutExpired:
                    failure = f"It was stopped after {self.seconds:g} s."
                finally:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
            said, complained = (
                os.pread(file.fileno(), _MOST_OUTPUT, 0).decode(errors="replace") for file in (out, err)
            )
        if child.returncode and not failure:
            failure = f"It exited with code {child.returncode}: {excerpt(without_keys(complained or said)[-300:], 300)}"
        return _reported_cost(said), failure


def _dollars(amount: Nanos) -> str:
    return f"{Decimal(amount) / NANOS_PER_DOLLAR:f}"


def _reported_cost(output: str) -> Nanos | None:
    """Read it from one JSON object, the last of an array of events, or the last line."""
    for text in (output, output.rstrip().rpartition("\n")[2]):
        with suppress(ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
            said = json.loads(text, parse_float=Decimal, parse_int=Decimal)
            dollars = (said[-1] if isinstance(said, list) else said)["total_cost_usd"]
            if isinstance(dollars, Decimal) and 0 <= dollars <= MAX_AMOUNT // NANOS_PER_DOLLAR:
                return from_dollars(dollars)
    return None


def _proposal_in(scratch: Path, parent: int, failure: str | None) -> Proposal:
    """One that is whole counts even if the proposer then ran out of turns or time. No link is followed out."""
    try:
        with closing(Folder(scratch)) as folder:
            note = _Note.model_validate_json(_read(folder, "proposal.json"))
            entries = folder.entries("candidate", skip=lambda name: name.startswith(".") or name == "__pycache__")
            files: dict[str, str] = {}
            for entry in (entry for entry in entries if entry.kind != "folder"):
                files[entry.path.removeprefix("candidate/")] = _read(folder, entry.path)
                if sum(map(len, (*files, *files.values()))) > MAX_LOOP_BYTES:
                    raise TooLarge(f"candidate/ holds more than {MAX_LOOP_BYTES // 1024} KiB.")
    except (MachineError, ValidationError, OSError) as error:
        return Proposal(failure=failure or f"It left no usable proposal. {excerpt(describe(error), 300)}")
    parent = int(note.base[1:]) if note.base else parent
    return Proposal(
        draft=RevisionDraft(parent=parent, hypothesis=note.hypothesis, predicted=note.predicted_gain, files=files)
    )


def _read(folder: Folder, path: str) -> str:
    with folder.open(path) as file:
        return file.read(MAX_LOOP_BYTES + 1).decode(errors="replace")


def write_archive(service: Service, project: str, machine: str, folder: Path, held_out: str | None = None) -> int:
    """Give the number of files that were written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MachineError(f"{folder} is in the way. Give a folder that is new or empty.")
    count = 0
    for file in every(lambda cursor: service.archive.files(project, machine, held_out, cursor)):
        if problem := path_problem(file.path):
            raise MachineError(f"The server sent a file that cannot be written: {problem}.")
        place = folder / file.path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(file.text, encoding="utf-8", errors="replace")
        count += 1
    return count


class Evolve(EvolveOptions, SearchOptions, CaseSplit, JobOptions):
    """The best revision is tested on the held-out cases. If it passes the gate, `machine commit` makes it live.
    Otherwise the command exits with code 1."""

    name: MachineName
    sample: int | None = Field(None, ge=1, description="Search with only a random sample of this many training cases.")
    proposer: Literal["builtin", "claude"] = Field(
        "builtin", description="Choose who proposes the revisions. `claude` runs Claude Code on this computer."
    )
    proposer_command: str | None = Field(
        None,
        description="Have this agent program propose the revisions. It runs on this computer, outside any sandbox.",
    )
    proposer_seconds: int = Field(
        900, ge=1, le=MAX_PROPOSER_SECONDS, description="Give an outside proposer this many seconds for each revision."
    )
    proposer_budget: str | float = Field(
        "0.50", description="Give an outside proposer this many dollars for each revision."
    )
    resume: str | None = Field(None, description="Continue this job, which is a search with an outside proposer.")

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
    """The archive holds every revision that a search has built, with its hypothesis and its result."""

    arguments = ("name", "revision")

    name: MachineName
    revision: str | int | None = Field(None, description="Show the details of this revision, such as r7.")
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
