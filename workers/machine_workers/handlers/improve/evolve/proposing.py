"""What a proposer reads, and what it hands in."""

from itertools import islice

from machine_core.improve.evolve.steps import (
    BrowseSpec,
    OutsideProposalSpec,
    Proposal,
    Proposed,
    Seen,
    SubmitSpec,
)
from machine_core.jobs.ask import asked_route
from machine_core.records.errors import NotFound
from machine_core.records.interruptions import PauseJob
from machine_core.records.run import Run
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.improve import archive, proposals
from machine_workers.store.improve.archive_folder import ArchiveFolder
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import Origin, RunRows

_LONGEST_ANSWER = 12_000
_MOST_MATCHES = 40


def browse(attempt: Attempt, spec: BrowseSpec) -> Seen:
    job, path = attempt.job, spec.path.removeprefix(".").strip("/")
    with attempt.host.database.read() as tx:
        folder = ArchiveFolder(tx, job.project, job.machine, spec.bench.held_out.hash)
        if spec.action == "grep":
            lines = list(islice(folder.grep(spec.text, path), _MOST_MATCHES + 1))
            lines[_MOST_MATCHES:] = ["[There are more. Narrow the path.]"] if lines[_MOST_MATCHES:] else []
            return Seen(text="\n".join(lines) or "No line holds that.")
        try:
            text = folder.read(path) if spec.action == "read" else folder.listing(path)
        except NotFound as error:
            return Seen(text=str(error), is_error=True)
    end = spec.offset + _LONGEST_ANSWER
    return Seen(text=text[spec.offset : end] + (f"\n[Cut. Go on at offset {end}.]" if end < len(text) else ""))


def submit(attempt: Attempt, spec: SubmitSpec) -> Proposed:
    job, chosen = attempt.job, spec.chosen
    route = asked_route(job.routing, spec.bench.machine, spec.model)
    run = Run(
        id=job.id,
        machine="evolve-proposer",
        harness=route.harness,
        model=route.name,
        input=spec.trace[1].text,
        trajectory=spec.trace,
        stop_reason=spec.stop_reason,
    )
    rows = RunRows.of(run, Origin(job.project, job.member, job.id), None, graded_in=job.id)
    with attempt.host.database.write() as tx:
        runs.save(tx, [rows])
        for number in spec.drafts:
            is_chosen = chosen is not None and number == chosen.revision.number
            revision = archive.get(tx, job.project, job.machine, number)
            revision = archive.amend(tx, revision, submitted=is_chosen, proposer_run=run.id)
            if chosen and is_chosen:
                chosen = chosen.model_copy(update={"revision": revision})
    return Proposed(built=chosen, run=run.id)


def take_outside_proposal(attempt: Attempt, spec: OutsideProposalSpec) -> Proposal:
    job = attempt.job
    with attempt.host.database.read() as tx:
        if proposal := proposals.get(tx, job.id):
            return proposal
    how = f"Give the same proposer to: machine evolve {job.machine} --resume {job.root}"
    raise PauseJob(f"It waits for its outside proposer. {how}", "awaiting_proposals")
