"""All that is checked of a revision before anything is spent on it."""

import ast
from collections.abc import Mapping, Sequence

from machine_core.agents.own_loop.process import LoopStopped, started, task_for
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.loop_files import LOOP_FILE, MAX_LOOP_BYTES, is_loop_file
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.improve.evolve.audit import audit
from machine_core.improve.evolve.revision import RevisionProblem
from machine_core.improve.evolve.sources import frozen_hash, may_change, sources_of, with_sources
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.text import excerpt


def validate(base: Loaded, sources: Mapping[str, str], cases: Sequence[Case]) -> Loaded | RevisionProblem:
    """The machine that these sources make of `base`, or why they may not be run."""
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
    """Up to its first request, which is not carried out. That tries its imports, its `run` and its tools' schemas."""
    if not loaded.machine.loop:
        return None
    try:
        with started(loaded.machine) as loop:
            loop.answer(task_for(loaded.machine, case.input, seed=""))
    except LoopStopped as stopped:
        return RevisionProblem(kind="invalid", text=f"It fails before its first call. {stopped}")
    return None
