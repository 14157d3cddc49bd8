"""This reads a repository's history, and makes an unchecked case of each commit that changes source and tests."""

import difflib
import posixpath
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from machine_api.workspace.git import git
from machine_core.cases.environments import is_url
from machine_core.records.case import Case, Command, FixCommit
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.files import path_problem
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.sandbox.test_runners import rust_source
from machine_core.sandbox.test_runners.invocation import RUNNERS, invocation_of
from machine_core.sandbox.test_runners.planted import can_be_run
from machine_core.sandbox.test_runners.project import is_part_of_tests, is_source

TESTS = "{tests}"

_MOST_FILES = 30
_NAMES_NO_TESTS = "Its test command gives only an exit code"
_TRAILER = re.compile(r"^[\w-]+-by:.*\n?|^\(cherry picked from.*\n?", re.MULTILINE | re.IGNORECASE)
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?(\n]|^\s*\w+=")
_DATA = re.compile(r"\.(json|snap|xml|csv|html|png)$")
_DEFINES = re.compile(
    r"^\+\s*(?:(?:pub(?:\(\w+\))?|export|default|async|unsafe|const)\s+)*"
    r"(?:def|class|fn|struct|enum|trait|type|func(?: \([^)]*\))?|function|const|static)\s+([A-Za-z_]\w{2,})",
    re.MULTILINE,
)
_SIGNATURE = r"\b(?:fn|func(?: \([^)]*\))?) {}\b(?:\{{\}}|[^{{;])*"
_ADDED = re.compile(r"^\+(?!\+\+ ).*", re.MULTILINE)
# A compiler's output soon passes the usual limits of a sandbox.
_COMPILING = frozenset({"cargo", "go"})
_ROOM_TO_COMPILE = {"memory_mb": 4096, "disk_mb": 2048, "files": 100_000, "processes": 1024}


class _Unusable(Exception):
    """This says why a commit makes no case."""


@dataclass(frozen=True)
class Testing:
    """This is how a person has said that the tests are run."""

    line: str
    junit: str | None = None
    by_exit_code: bool = False

    def command(self, tests: list[str]) -> Command:
        line = self.line.replace(TESTS, shlex.join(tests))
        try:
            words = shlex.split(line)
            command, *args = ["sh", "-c", line] if _NEEDS_A_SHELL.search(line) else words
        except ValueError:
            raise MachineError("--test is empty, or has a quote that is not closed. Give a command.") from None
        return Command(command=command, args=args, junit=self.junit)


@dataclass
class Mined:
    cases: list[Case] = field(default_factory=list)  # the newest first
    dropped: Counter[str] = field(default_factory=Counter)
    test_changes: dict[str, str] = field(default_factory=dict)  # each case's, as a diff
    new_names: dict[str, list[str]] = field(default_factory=dict)  # those that each case's tests need of its fix


def mine(repo: str, revisions: str, testing: Testing, environment: Environment, most: int) -> Mined:
    """Make cases of the newest `most` commits that change both source and tests."""
    mined, place = Mined(), repo if is_url(repo) else str(Path(repo).resolve())
    with _local(place) as folder:
        log = ["log", "--no-merges", "--min-parents=1", "--no-renames", "--name-only", "-z", "--format=%x01%H"]
        for entry in git(folder, *log, "--end-of-options", revisions, "--").decode(errors="replace").split("\1")[1:]:
            hash, *paths = (word.strip("\n") for word in entry.split("\0") if word.strip("\n"))
            if not (commit := _Commit(folder, hash, paths)).changes_source_and_tests():
                continue
            try:
                mined.cases.append(case := commit.case(testing, environment.model_copy(update={"repo": place})))
                mined.test_changes[case.id], mined.new_names[case.id] = commit.test_changes, commit.new_names()
            except _Unusable as reason:
                mined.dropped[str(reason)] += 1
            if len(mined.cases) + mined.dropped.total() == most:
                break
    if not mined.cases and _NAMES_NO_TESTS in mined.dropped:
        raise MachineError(
            f"--test {testing.line!r} gives only an exit code, so one unrelated failure would lose a case, and an "
            f"early exit could pass for a fix. Use {RUNNERS}, or give --junit with the XML that your runner writes. "
            "To go on as it is, add --by-exit-code."
        )
    return mined


@dataclass(frozen=True)
class _Commit:
    folder: Path
    hash: str
    paths: list[str]

    def changes_source_and_tests(self) -> bool:
        source = [path for path in self._others if is_source(path)]
        return bool(source and (self._tests or self._inline_test_changes)) and any(map(self._changes_code, source))

    def case(self, testing: Testing, environment: Environment) -> Case:
        if len(self.paths) > _MOST_FILES:
            raise _Unusable(f"It changes more than {_MOST_FILES} files")
        if any(map(path_problem, self.paths)) or any("\ufffd" in path for path in self.paths):
            raise _Unusable("It changes a file with an unusual name")
        about = self._git("show", "-s", "--encoding=UTF-8", "--format=%P%x00%cs%x00%B", self.hash)
        parent, date, message = about.split("\0")
        if not (message := _TRAILER.sub("", message).strip()):
            raise _Unusable("It has no message")
        command, runners = self._command(testing)
        room = {} if _COMPILING.isdisjoint(runners) else _ROOM_TO_COMPILE
        case = Case(
            id=self.hash[:12],
            input=message,
            metadata={"date": date, "request": "change"},
            environment=environment.model_copy(update={"commit": parent, **room}),
            hidden_test=command,
            fix_commit=FixCommit(hash=self.hash, patch=self._fix, test_patch=self._test_patch),
        )
        if len(case.model_dump_json().encode()) > MAX_CASE_BYTES * 0.75:  # The chosen tests are yet to be added.
            raise _Unusable("It is too large for a case")
        return case

    @property
    def test_changes(self) -> str:
        return self._test_patch + self._inline_test_changes

    def new_names(self) -> list[str]:
        """Give the names that the fix defines and the new tests use, and that the parent has nowhere.

        A function of Rust or Go comes with its signature, since no test compiles if that is guessed wrong.
        """
        tests = "\n".join(_ADDED.findall(self.test_changes))
        defined = set(_DEFINES.findall(self._fix)) - set(_DEFINES.findall(tests))
        used = [name for name in sorted(defined.intersection(re.findall(r"\w+", tests))) if not self._parent_has(name)]
        code = "\n".join(self._text(path) for path in self._others if used and path.endswith((".rs", ".go")))
        signatures = (re.search(_SIGNATURE.format(name), code) for name in used)
        return [" ".join(found[0].split()) if found else name for name, found in zip(used, signatures, strict=True)]

    def _parent_has(self, name: str) -> bool:
        with suppress(MachineError):  # git grep fails when it finds nothing.
            return bool(self._git("grep", "-l", "-I", "-w", "-F", "-e", name, f"{self.hash}^"))
        return False

    def _command(self, testing: Testing) -> tuple[Command, list[str]]:
        """Give it with the runners that it starts."""
        tests = [path for path in self._tests if is_source(path) and not _DATA.search(path)]
        tests = [path for path in tests if (text := self._text(path)) and can_be_run(path, text)]
        if TESTS in testing.line and re.search(r"\bcargo\b", testing.line):
            raise MachineError(f"cargo takes no test files. Leave {TESTS} out of --test, and the tests are chosen.")
        if TESTS in testing.line and not tests:
            raise _Unusable("It leaves no changed test to run")
        # Go compiles a test together with its package.
        named = (f"./{posixpath.dirname(path)}" if path.endswith(".go") else path for path in tests)
        command = testing.command(list(dict.fromkeys(named)))
        runners = invocation_of(command, self._text, in_environment=True).runners
        if not (runners or testing.junit or testing.by_exit_code):
            raise _Unusable(_NAMES_NO_TESTS)
        return command, runners

    @cached_property
    def _tests(self) -> list[str]:
        return list(filter(is_part_of_tests, self.paths))

    @cached_property
    def _others(self) -> list[str]:
        return [path for path in self.paths if not is_part_of_tests(path)]

    @cached_property
    def _fix(self) -> str:
        return self._patch(self._others)

    @cached_property
    def _test_patch(self) -> str:
        return self._patch(self._tests)

    @cached_property
    def _inline_test_changes(self) -> str:
        """Give a diff of the tests inside Rust's source files, without the code around them."""
        lines = list[str]()
        for path in (path for path in self._others if path.endswith(".rs")):
            if all(texts := (self._text(path, "^"), self._text(path))):
                old, new = ("\n".join([*rust_source.tests_in(text), ""]).splitlines(keepends=True) for text in texts)
                lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}")
        return "".join(lines)

    def _changes_code(self, path: str) -> bool:
        if not path.endswith(".rs"):
            return True
        old, new = (rust_source.with_tests_of(self._text(path, parent), "").split() for parent in ("^", ""))
        return old != new

    def _patch(self, paths: list[str]) -> str:
        options = ("-p", "--binary", "--no-renames", "--ignore-submodules", f"{self.hash}^", self.hash, "--", *paths)
        with suppress(UnicodeDecodeError):
            return git(self.folder, "diff-tree", *options).decode() if paths else ""
        with tempfile.NamedTemporaryFile("w") as attributes:  # As binary, text in another encoding fits in JSON.
            print("* -diff", file=attributes, flush=True)
            return self._git("-c", f"core.attributesFile={attributes.name}", "diff-tree", *options)

    def _text(self, path: str, parent: str = "") -> str:
        """Give a file as the commit left it, or with "^" as it found it. It is empty if it is not there."""
        with suppress(MachineError):
            return self._git("cat-file", "blob", f"{self.hash}{parent}:{posixpath.normpath(path)}")
        return ""

    def _git(self, *arguments: str) -> str:
        return git(self.folder, *arguments).decode(errors="replace")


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
