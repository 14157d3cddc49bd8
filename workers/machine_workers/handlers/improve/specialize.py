"""The steps of `specialize`."""

from itertools import islice

from machine_core.agents.builtin import run_agent
from machine_core.agents.context import RunContext
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.capture import MACHINE_FILE
from machine_core.definition.grader import Grading
from machine_core.definition.snapshot import Snapshot
from machine_core.grading.scorecard import Scorecard, fill
from machine_core.improve.gate.overlap import fingerprint
from machine_core.improve.specialize import steps, validation
from machine_core.improve.specialize.author import author
from machine_core.improve.specialize.probe import Sample, unavailable
from machine_core.improve.specialize.screening import Unusable, drafted_in, screened
from machine_core.improve.specialize.selection import NEAR_DUPLICATE, TOPIC, Distinct
from machine_core.models.history import WithHistory
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import Origin, RunFilter, RunRows
from machine_workers.store.versions import snapshots

_SAMPLES_OF_A_KIND = 3
_RECENT_RUNS = 1000
_MOST_SOURCE_BYTES = 24_000


def study(attempt: Attempt, spec: steps.StudySpec) -> steps.Study:
    name = spec.brief.parent.name
    wanted = RunFilter(project=attempt.job.project, machine=name, status="graded")
    with attempt.host.database.read() as tx:
        parent = snapshots.get_snapshot(tx, spec.brief.parent.snapshot)
        passed = _sample_ids(tx, wanted)
        failed = _sample_ids(tx, wanted.model_copy(update={"imperfect": True}))
    if problem := validation.load_problem(parent, attempt.sandbox):
        raise TaskFailed(f"{name} does not load in the sandbox, where its child would be tried: {problem}")
    return steps.Study(source=_source(parent), passed=passed, failed=failed)


def _sample_ids(tx: Transaction, wanted: RunFilter) -> list[str]:
    """None is held out, since an error may quote a sample to the author."""
    recent = runs.find(tx, wanted, None, _RECENT_RUNS).items
    ids = (run.id for run in recent if bool(run.passed) != wanted.imperfect and not run.held_out)
    return list(islice((run for run in ids if runs.detail(tx, run).run), _SAMPLES_OF_A_KIND))


def _source(parent: Snapshot) -> dict[str, str]:
    """As much as there is room for: the definitions first, and then the shortest files."""
    code = {path: content for path, content in parent.files.items() if path.endswith(".py")}
    shown, room = {}, _MOST_SOURCE_BYTES
    for path in sorted(code, key=lambda path: (not path.endswith(f"/{MACHINE_FILE}"), len(code[path]), path)):
        if room > 0:
            shown[path] = code[path][:room].decode(errors="replace")
            room -= len(code[path])
    return shown


def write(attempt: Attempt, spec: steps.AuthorSpec) -> steps.Written:
    job, machine = attempt.job, author()
    route = spec.author.route(job.routing)
    new = Run(machine=machine.name, harness=route.harness, model=route.name, input=spec.request)
    run = attempt.stored_run() or new
    clock, scorecard = Stopwatch.continuing(run), None
    model = WithHistory(attempt.model(route, clock, run.note_request), [], purpose="author")
    try:
        run.error = None
        run.stop_reason = run.stop_reason or _ask(RunContext(machine, run, model, Toolbox([], clock)))
        scorecard = Scorecard.blank(machine, run.snapshot)
        fill(scorecard, machine, Grading(run, machine.intent, None, unavailable, unavailable))
    except ProviderFault as fault:
        run.error = str(fault)
        raise
    finally:
        if run.requests or run.error:
            attempt.note(RunRows.of(run, Origin(job.project, job.member, job.root), scorecard, graded_in=job.id))
    return steps.Written(run=run.id, model=run.model, text=run.output, stop_reason=run.stop_reason)


def _ask(context: RunContext) -> StopReason:
    """A request that is too long is made of the author's earlier drafts, so that is its own doing too."""
    try:
        return run_agent(context)
    except ProviderFault as fault:
        if fault.is_overflow:
            return "context_full"
        raise


def validate(attempt: Attempt, spec: steps.ValidateSpec) -> validation.Validation:
    brief = spec.brief
    with attempt.host.database.read() as tx:
        parent = snapshots.get_snapshot(tx, brief.parent.snapshot)
        stored = {"passed": spec.passed, "did not pass": spec.failed}
        found = [(kind, runs.detail(tx, run).run) for kind, ids in stored.items() for run in ids]
    samples = [Sample(kind=kind, run=run) for kind, run in found if run]
    samples += [validation.idle_sample(brief.parent, case) for case in brief.examples]
    return validation.validate(brief, spec.draft, parent, samples, attempt.sandbox)


def screen(attempt: Attempt, spec: steps.ScreenSpec) -> steps.Screened:
    drafts = [(batch, drafted_in(batch.reply)) for batch in spec.batches]
    cases, dropped = [], []
    with attempt.host.database.read() as tx:
        known = Distinct([case for cases in spec.known for case in snapshots.get_cases(tx, cases.hash)])
    for batch, items in drafts:
        for position, item in enumerate(items, 1):
            try:
                case = screened(item, spec.brief.examples[0])
            except Unusable as reason:
                dropped.append(str(reason))
                continue
            if spec.known and not known.admit(case):
                dropped.append(NEAR_DUPLICATE)
                continue
            # With the hash, no id is one for which an ancestor's hidden.json has tests.
            case_id = f"{spec.slug}-{batch.number}.{position}-{fingerprint(case).hex()[:6]}"
            cases.append(case.model_copy(update={"id": case_id, "metadata": case.metadata | {TOPIC: batch.topic}}))
    with attempt.host.database.write(locked=False) as tx:
        case_set = snapshots.put_cases(tx, cases) if cases else None
    empty = sum(not items for _, items in drafts)
    return steps.Screened(cases=cases, case_set=case_set, dropped=dropped, empty_batches=empty)
