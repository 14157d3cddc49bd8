"""This step builds a revision, and checks it before anything is spent on it."""

import ast
import hashlib
from collections.abc import Mapping, Sequence

from machine_core.agents.own_loop.process import LoopStopped, started, task_for
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.loop_files import LOOP_FILE, MAX_LOOP_BYTES, is_loop_file
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.improve.evolve.audit import audit
from machine_core.improve.evolve.revision import Revision, RevisionProblem
from machine_core.improve.evolve.sources import (
    RevisionDraft,
    ToolRefusal,
    frozen_hash,
    may_change,
    sources_of,
    with_sources,
)
from machine_core.improve.evolve.steps import BuildResult, Built, SearchContext, SearchSetup
from machine_core.jobs.spec import JobFailed
from machine_core.jobs.step import step
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import NoIsolation, sandbox_backend


@step("sandbox")
def build_revision(
    context: SearchContext, *, bench: SearchSetup, iteration: int, draft: RevisionDraft | None, submitted: bool = False
) -> BuildResult:
    """Validate a draft, and archive it whether or not it passes. The baseline has no draft."""
    if problem := sandbox_backend().problem():  # The baseline meets this too, before anything is spent.
        raise NoIsolation(problem)
    job, base = context.job, context.loaded(bench.machine.snapshot)
    try:
        sources = _sources(context, bench, draft) if draft else sources_of(base.snapshot)
    except ToolRefusal as refusal:
        return BuildResult(refusal=(refusal.kind, refusal.text))
    checked = validate(base, sources, context.get_cases(bench.cases.hash))
    if isinstance(checked, Loaded):
        context.put_snapshot(checked.snapshot)
    elif draft is None:
        raise JobFailed(f"The machine cannot be searched from as it stands. {checked.text}")
    models = [(route.hashed_name, route.effort) for route in bench.suite(bench.machine).routes(job.routing)]
    conditions = ascii((bench.cases.hash, models, frozen_hash(base.snapshot)))
    unnumbered = Revision(
        number=0,
        project=job.project,
        machine=job.machine,
        job=job.root,
        iteration=iteration,
        parent=draft.parent if draft else None,
        hypothesis=draft.hypothesis if draft else f"The machine as it stands, {job.version}.",
        predicted=draft.predicted if draft else None,
        conditions=hashlib.sha256(conditions.encode()).hexdigest()[:16],
        case_set=bench.cases.hash,
        snapshot=checked.snapshot.hash if isinstance(checked, Loaded) else None,
        problem=checked if isinstance(checked, RevisionProblem) else None,
        submitted=submitted or draft is None,
        created_at=0,
    )
    revision = context.add_revision(job, unnumbered, sources)
    machine = context.loaded(revision.snapshot).manifest if revision.snapshot else None
    return BuildResult(built=Built(revision=revision, machine=machine))


def _sources(context: SearchContext, bench: SearchSetup, draft: RevisionDraft) -> dict[str, str]:
    if not (found := context.revision_with_files(context.job, bench.held_out.hash, draft.parent)):
        raise ToolRefusal("no_such_revision", f"The archive has no r{draft.parent}.")
    parent, files = found
    if bench.rollback_on_regression and parent.is_regression:
        raise ToolRefusal("regression", f"{parent.name} scored below r{parent.parent}, and is not built on.")
    return draft.applied_to(files)


def validate(base: Loaded, sources: Mapping[str, str], cases: Sequence[Case]) -> Loaded | RevisionProblem:
    """Give the machine that these sources make of `base`, or say why they may not be run."""
    if frozen := sorted(path for path in sources if not may_change(path)):
        allowed = f"Only {LOOP_FILE}, helper modules named loop_NAME.py and {INSTRUCTIONS_FILE} may change."
        return RevisionProblem(kind="frozen", text=f"It touches {excerpt(frozen[0])!r}. {allowed}")
    if flaw := _flaw_in_text(sources):
        return RevisionProblem(kind="invalid", text=flaw)
    original = sources_of(base.snapshot)
    if problem := audit(sources, original, cases):
        return problem
    try:
        loaded = load_snapshot(with_sources(base.snapshot, sources))
    except (DefinitionError, ValueError) as error:
        return RevisionProblem(kind="invalid", text=describe(error))
    if _frozen_parts(loaded) != _frozen_parts(base):
        return RevisionProblem(kind="frozen", text="It changes the machine's model, rubric, tools or limits.")
    is_rewritten = sources.get(INSTRUCTIONS_FILE, "").strip() != original.get(INSTRUCTIONS_FILE, "").strip()
    if is_rewritten and loaded.machine.instructions == base.machine.instructions:
        return RevisionProblem(kind="invalid", text=f"This machine does not read {INSTRUCTIONS_FILE}. Change the loop.")
    return _rehearse(loaded, cases[0]) or loaded


def _flaw_in_text(sources: Mapping[str, str]) -> str | None:
    if LOOP_FILE not in sources:
        return f"It has no {LOOP_FILE}."
    if INSTRUCTIONS_FILE in sources and not sources[INSTRUCTIONS_FILE].strip():
        return f"Its {INSTRUCTIONS_FILE} is empty."
    if sum(len(text.encode()) for text in sources.values()) > MAX_LOOP_BYTES:
        return f"It holds more than {MAX_LOOP_BYTES // 1024} KiB."
    for path in filter(is_loop_file, sources):
        try:
            ast.parse(sources[path], path)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return f"{path} does not compile: {describe(error)}"
    return None


def _frozen_parts(loaded: Loaded) -> tuple[str, str]:
    summary = loaded.manifest.model_dump_json(exclude={"snapshot", "instructions", "runs_commands"})
    return frozen_hash(loaded.snapshot), summary


def _rehearse(loaded: Loaded, case: Case) -> RevisionProblem | None:
    """Run the loop up to its first request, which is not sent. That tries its imports, `run` and tools' schemas."""
    if not loaded.machine.loop:
        return None
    try:
        with started(loaded.machine) as loop:
            loop.answer(task_for(loaded.machine, case.input, seed=""))
    except LoopStopped as stopped:
        return RevisionProblem(kind="invalid", text=f"It fails before its first call. {stopped}")
    return None
