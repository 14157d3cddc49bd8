"""What a proposer reads, and what it hands in."""

from itertools import islice

from machine_core.errors import NotFound
from machine_core.improve.ask import asked_route
from machine_core.improve.evolve.steps import (
    BrowseSpec,
    OutsideProposalSpec,
    Proposal,
    Proposed,
    Seen,
    SubmitSpec,
)
from machine_core.interruptions import PauseJob
from machine_core.running.run import Run
from machine_workers.attempt import Attempt
from machine_workers.store import archive, proposals, runs
from machine_workers.store.archive_folder import ArchiveFolder
from machine_workers.store.runs import Origin, RunRows

_LONGEST_ANSWER = 12_000
_MOST_MATCHES = 40


def browse(attempt: Attempt, spec: BrowseSpec) -> Seen:
    order, path = attempt.order, spec.path.removeprefix(".").strip("/")
    with attempt.host.database.read() as tx:
        folder = ArchiveFolder(tx, order.project, order.machine, spec.bench.held_out.hash)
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
    order, chosen = attempt.order, spec.chosen
    route = asked_route(order.routing, spec.bench.machine, spec.model)
    run = Run(
        id=order.id,
        machine="evolve-proposer",
        harness=route.harness,
        model=route.model,
        input=spec.trace[1].text,
        trajectory=spec.trace,
        stop_reason=spec.stop_reason,
    )
    rows = RunRows.of(run, Origin(order.project, order.member, order.id), None, graded_in=order.id)
    with attempt.host.database.write() as tx:
        runs.save(tx, [rows])
        for number in spec.drafts:
            is_chosen = chosen is not None and number == chosen.revision.number
            revision = archive.get(tx, order.project, order.machine, number)
            revision = archive.amend(tx, revision, submitted=is_chosen, proposer_run=run.id)
            if chosen and is_chosen:
                chosen = chosen.model_copy(update={"revision": revision})
    return Proposed(built=chosen, run=run.id)


def take_outside_proposal(attempt: Attempt, spec: OutsideProposalSpec) -> Proposal:
    order = attempt.order
    with attempt.host.database.read() as tx:
        if proposal := proposals.get(tx, order.id):
            return proposal
    how = f"Give the same proposer to: machine evolve {order.machine} --resume {order.root}"
    raise PauseJob(f"It waits for its outside proposer. {how}", "awaiting_proposals")
