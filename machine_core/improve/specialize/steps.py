"""These steps of `specialize` call a model, use the store or run code."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Protocol

from pydantic import Field

from machine_core.agents.builtin import run_agent
from machine_core.agents.context import RunContext
from machine_core.agents.toolbox import Toolbox
from machine_core.agents.turns import WithHistory
from machine_core.definition.rubric import Grading
from machine_core.definition.snapshot import MACHINE_FILE, Snapshot
from machine_core.grading.scorecard import Scorecard, fill
from machine_core.improve.gate.compare import fingerprint
from machine_core.improve.specialize.author import AUTHOR_EFFORT, AUTHOR_MODEL, AUTHOR_OUTPUT_TOKENS, author_machine
from machine_core.improve.specialize.draft import Brief, ChildDraft
from machine_core.improve.specialize.probe import Sample, unavailable
from machine_core.improve.specialize.screening import NEAR_DUPLICATE, TOPIC, Distinct, Unusable, drafted_in, screened
from machine_core.improve.specialize.validation import Validation, idle_sample, load_problem, validate
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import JobFailed
from machine_core.jobs.step import StepContext, step
from machine_core.models.options import Name
from machine_core.models.registry import PROVIDERS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import Case, CaseSet
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.run import Run, Stopwatch

_SAMPLES_OF_A_KIND = 3
_MOST_SOURCE_BYTES = 24_000


class Author(Record):
    """The author has its own model and effort, which the options for agents and judges leave alone."""

    model: Name | None = Field(None, description=f"By default {AUTHOR_MODEL}, or the local harness's own.")
    effort: Name | None = Field(None, description=f"By default {AUTHOR_EFFORT} for {AUTHOR_MODEL}, and else none.")

    def route(self, routing: Routing) -> Route:
        model = self.model or PROVIDERS[routing.provider].model_for(AUTHOR_MODEL)
        return routing.route(model, self.effort or (AUTHOR_EFFORT if model == AUTHOR_MODEL else None))


class AuthorContext(StepContext, Protocol):
    stored_run: Callable[[], Run | None]  # It gives the run that earlier attempts at this step left.

    def note_run(self, run: Run, scorecard: Scorecard | None) -> None: ...
    def graded_runs(self, imperfect: bool) -> list[RunSummary]: ...


class Study(Record):
    source: dict[str, str]
    passed: list[str] = Field(description="Ids of sample runs.")
    failed: list[str]


@step("sandbox")
def study(context: AuthorContext, *, brief: Brief) -> Study:
    """Gather what is stored of the parent, and make sure that it loads in the sandbox before anything is spent."""
    parent = context.get_snapshot(brief.parent.snapshot)
    if problem := load_problem(parent, context.sandbox):
        raise JobFailed(f"{parent.machine} does not load in the sandbox, where its child would be tried: {problem}")
    return Study(source=_source(parent), passed=_sample_ids(context, False), failed=_sample_ids(context, True))


def _sample_ids(context: AuthorContext, imperfect: bool) -> list[str]:
    """None is held out, since an error may quote a sample to the author."""
    ids = (run.id for run in context.graded_runs(imperfect) if bool(run.passed) != imperfect and not run.held_out)
    return list(islice(filter(context.whole_run, ids), _SAMPLES_OF_A_KIND))


def _source(parent: Snapshot) -> dict[str, str]:
    """Give as much as there is room for: the definitions first, and then the shortest files."""
    code = {path: content for path, content in parent.files.items() if path.endswith(".py")}
    shown, room = {}, _MOST_SOURCE_BYTES
    for path in sorted(code, key=lambda path: (not path.endswith(f"/{MACHINE_FILE}"), len(code[path]), path)):
        if room > 0:
            shown[path] = code[path][:room].decode(errors="replace")
            room -= len(code[path])
    return shown


class Written(Record):
    run: str
    model: str
    text: str
    stop_reason: StopReason


def _call(asked: Any, routing: Routing) -> tuple[Route, int, int]:
    return asked.author.route(routing), len(asked.request.encode()), AUTHOR_OUTPUT_TOKENS


@step("model", wording=["request"], calls=[_call])
def author(context: AuthorContext, *, author: Author, request: str) -> Written:
    """Make one run of the author."""
    machine, route = author_machine(), author.route(context.job.routing)
    run = context.stored_run() or Run(machine=machine.name, harness=route.harness, model=route.name, input=request)
    clock, scorecard = Stopwatch.continuing(run), None
    model = WithHistory(context.model(route, clock, run.note_request), [], purpose="author")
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
            context.note_run(run, scorecard)
    return Written(run=run.id, model=run.model, text=run.output, stop_reason=run.stop_reason)


def _ask(context: RunContext) -> StopReason:
    """A request that is too long is made of the author's earlier drafts, so that is its own doing too."""
    try:
        return run_agent(context)
    except ProviderFault as fault:
        if fault.is_overflow:
            return "context_full"
        raise


@step("sandbox")
def validate_child(
    context: StepContext, *, brief: Brief, draft: ChildDraft, passed: list[str], failed: list[str]
) -> Validation:
    stored = {"passed": passed, "did not pass": failed}
    samples = [Sample(kind=kind, run=run) for kind, ids in stored.items() for run in map(context.whole_run, ids) if run]
    samples += [idle_sample(brief.parent, case) for case in brief.examples]
    return validate(brief, draft, context.get_snapshot(brief.parent.snapshot), samples, context.sandbox)


class Batch(Record):
    number: int
    topic: str
    reply: str


class Screened(Record):
    cases: list[Case]
    case_set: CaseSet | None
    dropped: list[str] = Field(description="A reason for each drafted case that is not among them.")
    empty_batches: int


@step()
def screen_cases(
    context: StepContext, *, brief: Brief, slug: str, batches: list[Batch], known: Sequence[CaseSet] = ()
) -> Screened:
    """Read the cases in some replies, and store those that are worth checking and unlike the `known` ones."""
    drafts = [(batch, drafted_in(batch.reply)) for batch in batches]
    distinct = Distinct([case for cases in known for case in context.get_cases(cases.hash)])
    cases, dropped = [], []
    for batch, items in drafts:
        for position, item in enumerate(items, 1):
            try:
                case = screened(item, brief.examples[0])
            except Unusable as reason:
                dropped.append(str(reason))
                continue
            if known and not distinct.admit(case):
                dropped.append(NEAR_DUPLICATE)
                continue
            # With the hash, no id is one for which an ancestor's hidden.json has tests.
            case_id = f"{slug}-{batch.number}.{position}-{fingerprint(case).hex()[:6]}"
            cases.append(case.model_copy(update={"id": case_id, "metadata": case.metadata | {TOPIC: batch.topic}}))
    empty = sum(not items for _, items in drafts)
    return Screened(
        cases=cases, case_set=context.put_cases(cases) if cases else None, dropped=dropped, empty_batches=empty
    )
