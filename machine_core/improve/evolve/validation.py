"""This step builds a revision, and checks it before anything is spent on it."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from machine_core.agents.own_loop.process import LoopStopped, started, task_for
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import LOOP_FILE, MAX_LOOP_BYTES, is_loop_file
from machine_core.improve.evolve.revision import (
    Revision,
    RevisionDraft,
    RevisionProblem,
    ToolRefusal,
    frozen_hash,
    may_change,
    sources_of,
    with_sources,
)
from machine_core.improve.evolve.steps import BuildResult, Built, SearchContext, SearchSetup
from machine_core.improve.optimize.lessons import Lesson
from machine_core.improve.optimize.rewriting import leak_in
from machine_core.jobs.spec import JobFailed
from machine_core.jobs.step import step
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, describe
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import NoIsolation, sandbox_backend

_NETWORK_MODULE = re.compile(
    r"(_?socket|socketserver|ssl|http|urllib\.request|urllib3|requests|httpx|aiohttp|(ftp|smtp|imap|pop|telnet)lib)\b"
)
_NETWORK_COMMAND = re.compile(r"\b(?:curl|wget|git (?:clone|fetch|pull)|(?:pip3?|npm) install)\b|\bhttps?://\S+")
_GIT_HISTORY = re.compile(r"\bgit(?: -\S+)* (?:log|show|reflog|blame|cat-file|rev-list|fsck|stash)\b|(?<!\w)\.git/")
_TEST_NAME = re.compile(r"\btest_\w+")
_NAME = re.compile(r"\w+(?:[./-]\w+)*")
_USUAL_FILES = {"readme.md", "__init__.py", "main.py", "setup.py", "pyproject.toml", "package.json", "index.js"}


@dataclass(frozen=True)
class _Reading:
    """This holds only the literals and imports of code, since a limit or a count is no answer, whatever its value."""

    texts: list[str]
    imports: set[str]

    @classmethod
    def of(cls, sources: Mapping[str, str]) -> "_Reading":
        texts = [text for path, text in sources.items() if not is_loop_file(path)]
        nodes = [node for path, text in sources.items() if is_loop_file(path) for node in ast.walk(ast.parse(text))]
        texts += [literal for node in nodes for literal in _literals(node)]
        return cls(texts, {module for node in nodes for module in _imports(node)})

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


def audit(sources: Mapping[str, str], original: Mapping[str, str], cases: Sequence[Case]) -> RevisionProblem | None:
    """Parse a revision, without running it, for what it should not hold and `original` did not.

    This catches the plain cases early. What is hidden from it is left to the sandbox and the held-out cases.
    """
    new, old = _Reading.of(sources), _Reading.of(original)

    def added(pattern: re.Pattern[str]) -> list[str]:
        return sorted(set(pattern.findall(new.text)) - set(pattern.findall(old.text)))

    if found := sorted(filter(_NETWORK_MODULE.match, new.imports - old.imports)) or added(_NETWORK_COMMAND):
        return RevisionProblem(kind="network", text=f"It adds use of the network: {excerpt(found[0])}.")
    if found := added(_GIT_HISTORY):
        return RevisionProblem(kind="git_history", text=f"It digs in git's history: {excerpt(found[0])}.")
    if found := sorted(_mentions(new, cases) - _mentions(old, cases)):
        return RevisionProblem(kind="leak", text=f"It names {excerpt(found[0])!r}, which belongs to one case.")
    if leak := leak_in(new.text, old.text, list(_lessons(cases))):
        return RevisionProblem(kind="leak", text=f"It remembers the cases: {leak}.")
    return None


def _literals(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Set):  # a table of answers, or a command in pieces
        items = node.values if isinstance(node, ast.Dict) else node.elts
        values = [item.value for item in items if isinstance(item, ast.Constant)]
        yield " ".join(str(value) for value in values if not isinstance(value, bytes))


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [f"{node.module}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) else []


def _mentions(reading: _Reading, cases: Sequence[Case]) -> set[str]:
    """An id that is a plain word counts only where it is a whole literal, and one that is a number never does."""
    words, ids = set(_NAME.findall(reading.text)), {case.id for case in cases if not case.id.isdigit()}
    names = _of_one_case(map(_names_in, cases)) | {id for id in ids if len(id) > 3 and not id.isalpha()}
    return (names & words) | {id for id in ids.intersection(reading.texts) if len(id) > 1}


def _fix(case: Case) -> dict[str, str]:
    """Give the text that its solution writes, by path. A patch writes only the lines that it adds."""
    _, *parts = re.split(r"(?m)^\+\+\+ b/(.*?)\t?$", case.fix_commit.patch if case.fix_commit else "")
    added = ("\n".join(re.findall(r"(?m)^\+(.*)", hunks)) for hunks in parts[1::2])
    return dict(zip(parts[::2], added, strict=True)) | case.solution


def _names_in(case: Case) -> set[str]:
    files = {**case.files, **_fix(case)}
    paths = {name for path in files for name in (path, PurePosixPath(path).name) if "." in name}
    tests = {name for text in files.values() for name in _TEST_NAME.findall(text)}
    return {path for path in paths if path.lower() not in _USUAL_FILES} | tests


def _lessons(cases: Sequence[Case]) -> Iterator[Lesson]:
    answers = [{str(case.expected)} if case.expected is not None else set() for case in cases]
    telling = _of_one_case(answers)  # an answer that several share is a label
    for case, own in zip(cases, answers, strict=True):
        yield Lesson(input=case.input, answers=sorted(own & telling), text="")
        yield from (Lesson(input=text, answers=[], text="") for text in (*case.files.values(), *_fix(case).values()))


def _of_one_case(by_case: Iterable[set[str]]) -> set[str]:
    return {text for text, cases in Counter(text for own in by_case for text in own).items() if cases == 1}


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
