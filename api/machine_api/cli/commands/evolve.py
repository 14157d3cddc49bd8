"""evolve and archive."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from machine_api.cli.following import resume_job, run_job
from machine_api.cli.gate_options import EarlyStop
from machine_api.cli.shell import Detach, Exit, MinZ, ModelFlags, OptionGroup, Shell, Trials, Verbose
from machine_api.cli.views import searches
from machine_api.cli.views.outcome import present
from machine_api.client import JobOptions
from machine_api.improve.evolve import evolve_spec, write_archive
from machine_api.improve.outside_proposer import OutsideProposer
from machine_api.service.proposals import MAX_PROPOSER_SECONDS
from machine_api.service.records import Job, every
from machine_api.workspace.versions import Versioning
from machine_core.improve.evolve.job import MAX_CANDIDATES, MAX_ITERATIONS, MAX_PROPOSER_TURNS
from machine_core.records.errors import BudgetSpent, Conflict, MachineError
from machine_core.records.money import parse_amount
from machine_core.records.text import excerpt, plural


@dataclass
class ProposerFlags(OptionGroup):
    proposer: Annotated[Literal["builtin", "claude"], Option(help="`claude` runs Claude Code here.")] = "builtin"
    proposer_command: Annotated[str | None, Option(help="Run this agent here, unsandboxed, as the proposer.")] = None
    proposer_model: Annotated[str | None, Option(help="The proposer's model. By default, the judge.")] = None
    proposer_turns: Annotated[int, Option(min=1, max=MAX_PROPOSER_TURNS, help="For each candidate.")] = 30
    proposer_seconds: Annotated[
        int, Option(min=1, max=MAX_PROPOSER_SECONDS, help="An outside proposer's time for each candidate.")
    ] = 900
    proposer_budget: Annotated[str, Option(help="An outside proposer's dollars for each candidate.")] = "0.50"

    def outside(self) -> OutsideProposer | None:
        if self.proposer == "builtin" and self.proposer_command is None:
            return None
        if self.proposer == "claude" and self.proposer_command is not None:
            raise MachineError("Give either --proposer claude or --proposer-command, not both.")
        outside = OutsideProposer(
            self.proposer_command, self.proposer_model, self.proposer_turns, self.proposer_seconds
        )
        outside.require_installed()
        return outside


def evolve(
    shell: Shell,
    flags: ModelFlags,
    proposing: ProposerFlags,
    name: str,
    iterations: Annotated[int, Option(min=1, max=MAX_ITERATIONS, help="Rounds of proposing.")] = 3,
    candidates: Annotated[int, Option(min=1, max=MAX_CANDIDATES, help="Proposed in each iteration.")] = 2,
    trials: Trials = None,
    sample: Annotated[int | None, Option(min=1, help="Search on only so many of the training cases.")] = None,
    patience: Annotated[int, Option(min=1, help="Stop a proposer after so many revisions without a gain.")] = 2,
    rollback_on_regression: Annotated[
        bool, Option("--rollback-on-regression", help="Do not build on a revision that scored below its parent.")
    ] = False,
    min_z: MinZ = 2.0,
    cases: Annotated[Path | None, Option(help="A file of training cases. By default, the machine's own.")] = None,
    holdout: Annotated[Path | None, Option(help="A file of held-out cases. By default, the machine's own.")] = None,
    resume: Annotated[str | None, Option(help="A search to go on with, which has an outside proposer.")] = None,
    early_stop: EarlyStop = None,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """The best revision is put through the gate on the held-out cases, and `machine commit` makes it live. Exits 1
    unless it passes."""
    outside = proposing.outside()
    if detach and outside:
        raise MachineError("An outside proposer runs on this computer, so the command must stay. Drop --detach.")
    if resume:
        earlier = shell.service.jobs.get(resume)
        if (earlier.kind, earlier.machine) != ("evolve", shell.workspace.resolve(name)):
            raise MachineError(f"Job {earlier.job} is no search of {name}. `machine jobs` lists those there are.")
        job = resume_job(shell, earlier.job, flags.options, detach=detach)
    else:
        spec, notices = evolve_spec(
            shell.client,
            name,
            cases,
            holdout,
            sample=sample,
            trials=trials,
            min_z=min_z,
            early_stop=early_stop,
            rollback_on_regression=rollback_on_regression,
            iterations=iterations,
            candidates=candidates,
            patience=patience,
            proposer_model=proposing.proposer_model,
            proposer_turns=proposing.proposer_turns,
            outside_budget=parse_amount(proposing.proposer_budget) if outside else None,
        )
        shell.terminal.notices(notices)
        job = run_job(shell, spec, flags.options, detach=detach)
    if outside:
        job = _propose_for(shell, job, outside, replace(flags.options, budget=None))
    return present(shell, job, verbose=verbose)


def _propose_for(shell: Shell, job: Job, outside: OutsideProposer, options: JobOptions) -> Job:
    while job.reason_code == "awaiting_proposals":
        for wanted in shell.service.proposals.wanted(job.job).items:
            shell.terminal.note(wanted.spec.assignment)
            try:
                proposal = outside.serve(shell.service, job, wanted)
            except (BudgetSpent, Conflict) as refusal:
                shell.terminal.note(str(refusal), "yellow")
                return shell.service.jobs.get(job.job)
            shell.terminal.note(excerpt(proposal.draft.hypothesis if proposal.draft else proposal.failure or "", 300))
        job = resume_job(shell, job.job, options)
    return job


def archive(
    shell: Shell,
    name: str,
    revision: Annotated[str | None, Argument(help="Show this one whole, as in r7.")] = None,
    to: Annotated[Path | None, Option(help="Write the whole archive, with its traces, to this new folder.")] = None,
) -> None:
    """Every revision that a search has built, with its hypothesis and what came of it."""
    project, name, terminal = shell.workspace.project, Versioning(shell.client, name).name, shell.terminal
    if revision and to:
        raise MachineError("--to writes the whole archive. Leave out the revision.")
    if to:
        count = write_archive(shell.service, project, name, to)
        terminal.line(f"Wrote {plural(count, 'file')} to {to}.")
        terminal.document({"folder": str(to), "files": count})
    elif revision:
        number = revision.removeprefix("r")
        if not (number.isdecimal() and len(number) < 10 and int(number)):
            raise MachineError(f"{excerpt(revision)!r} names no revision. Give one such as r7.")
        detail = shell.service.archive.get(int(number), project, name)
        searches.one_revision(terminal, detail)
        terminal.document(detail)
    else:
        found = list(every(lambda cursor: shell.service.archive.find(project, name, cursor=cursor)))
        if found:
            searches.revisions(terminal, found)
        else:
            terminal.line(f"The archive of {name} is empty. Start a search with: machine evolve {name}")
        terminal.document(found)
