"""Cases from a repository's history: each commit that changes both source and tests is a task with its solution."""

import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from machine_api.workspace.git import git
from machine_core.cases.environments import is_url
from machine_core.records.case import Case, Command
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.paths import path_problem
from machine_core.sandbox.test_runners.project import is_named_as_test, is_part_of_tests

TESTS = "{tests}"

_MOST_FILES = 30
_NOT_SOURCE = re.compile(r"(^|/)(docs?|\.github|requirements)/|\.(md|rst|txt|lock|ya?ml|toml|cfg|ini)$|(^|/)[^./]*$")
_TRAILER = re.compile(r"^[\w-]+-by:.*\n?|^\(cherry picked from.*\n?", re.MULTILINE | re.IGNORECASE)
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?(\n]|^\s*\w+=")


class _Unusable(Exception):
    """Why a commit makes no case."""


@dataclass
class Mined:
    cases: list[Case] = field(default_factory=list)  # the newest first
    dropped: Counter[str] = field(default_factory=Counter)
    test_changes: dict[str, str] = field(default_factory=dict)  # each case's, as a diff


def mine(repo: str, revisions: str, test: str, environment: Environment, most: int) -> Mined:
    """Of the newest `most` commits that change both source and tests."""
    mined, place = Mined(), repo if is_url(repo) else str(Path(repo).resolve())
    with _local(place) as folder:
        log = ["log", "--no-merges", "--min-parents=1", "--no-renames", "--name-only", "-z", "--format=%x01%H"]
        for entry in git(folder, *log, "--end-of-options", revisions, "--").decode(errors="replace").split("\1")[1:]:
            commit, *paths = (word.strip("\n") for word in entry.split("\0") if word.strip("\n"))
            source = [path for path in paths if not _is_test(path) and not _NOT_SOURCE.search(path)]
            if not (source and any(map(_is_test, paths))):
                continue
            try:
                case = _case(folder, commit, paths, test, environment.model_copy(update={"repo": place}))
                mined.cases.append(case)
                shown = git(folder, "show", "--format=", "--no-color", "--no-ext-diff", commit, "--", *case.hidden)
                mined.test_changes[case.id] = shown.decode(errors="replace")
            except _Unusable as reason:
                mined.dropped[str(reason)] += 1
            if len(mined.cases) + mined.dropped.total() == most:
                break
    return mined


def _case(folder: Path, commit: str, paths: list[str], test: str, environment: Environment) -> Case:
    if len(paths) > _MOST_FILES:
        raise _Unusable(f"It changes more than {_MOST_FILES} files")
    listed = git(folder, "ls-tree", "-z", "--full-tree", commit, "--", *paths).decode(errors="replace").split("\0")
    entries = [line.split(maxsplit=3) for line in listed if line.startswith("100")]  # and so no link or submodule
    texts = {path: _text(git(folder, "cat-file", "blob", blob)) for _, _, blob, path in entries}
    files = {path: text for path, text in texts.items() if text is not None and not path_problem(path)}
    hidden = {path: text for path, text in files.items() if _is_test(path)}
    tests = [path for path in hidden if is_named_as_test(path) and not _NOT_SOURCE.search(path)]
    if not (tests if TESTS in test else hidden):
        raise _Unusable("It leaves no changed test to run")
    about = git(folder, "show", "-s", "--encoding=UTF-8", "--format=%P%x00%cs%x00%B", commit).decode(errors="replace")
    parent, date, message = about.split("\0")
    if not (message := _TRAILER.sub("", message).strip()):
        raise _Unusable("It has no message")
    case = Case(
        id=commit[:12],
        input=message,
        metadata={"date": date, "request": "change"},
        environment=environment.model_copy(update={"commit": parent}),
        solution={path: text for path, text in files.items() if path not in hidden},
        hidden=hidden,
        hidden_test=_command(test.replace(TESTS, shlex.join(tests))),
    )
    if len(case.model_dump_json().encode()) > MAX_CASE_BYTES * 0.9:
        raise _Unusable("It is too large for a case")
    return case


def _is_test(path: str) -> bool:
    """Not .github/tests.yaml or requirements/tests.txt, but all that lies in a folder of tests."""
    return is_part_of_tests(f"{path.rpartition('/')[0]}/any" if _NOT_SOURCE.search(path) else path)


def _command(line: str) -> Command:
    """Plain words where it can be, so that its test runner is recognised."""
    try:
        command, *args = ["sh", "-c", line] if _NEEDS_A_SHELL.search(line) else shlex.split(line)
    except ValueError:
        raise MachineError("--test is empty, or has a quote that is not closed. Give a command.") from None
    return Command(command=command, args=args)


def _text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


@contextmanager
def _local(repo: str) -> Iterator[Path]:
    if not is_url(repo):
        if git(Path(repo), "rev-parse", "--show-prefix").strip():
            raise MachineError(f"{repo} lies inside a repository. Name the repository's own folder.")
        yield Path(repo)
        return
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "clone", "--bare", "--quiet", "--", repo, ".")
        yield Path(folder)
