"""Reading a revision for what it should not hold. Its code is parsed, and never run.

This catches the plain cases early. What is hidden from it is left to the sandbox and the held-out cases.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from machine_core.definition.loop_files import is_loop_file
from machine_core.improve.evolve.revision import RevisionProblem
from machine_core.improve.optimize.leaks import leak_in
from machine_core.improve.optimize.lessons import Lesson
from machine_core.records.case import Case
from machine_core.records.text import excerpt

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
    """What `original` already held does not count."""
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


def _names_in(case: Case) -> set[str]:
    files = {**case.files, **case.solution}
    paths = {name for path in files for name in (path, PurePosixPath(path).name) if "." in name}
    tests = {name for text in files.values() for name in _TEST_NAME.findall(text)}
    return {path for path in paths if path.lower() not in _USUAL_FILES} | tests


def _lessons(cases: Sequence[Case]) -> Iterator[Lesson]:
    answers = [{str(case.expected)} if case.expected is not None else set() for case in cases]
    telling = _of_one_case(answers)  # an answer that several share is a label
    for case, own in zip(cases, answers, strict=True):
        yield Lesson(input=case.input, answers=sorted(own & telling), text="")
        yield from (Lesson(input=text, answers=[], text="") for text in (*case.files.values(), *case.solution.values()))


def _of_one_case(by_case: Iterable[set[str]]) -> set[str]:
    return {text for text, cases in Counter(text for own in by_case for text in own).items() if cases == 1}
