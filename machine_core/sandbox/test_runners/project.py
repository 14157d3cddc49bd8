"""A case's tests run on someone's work, with all that decides the verdict put back."""

import re
import sys
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from machine_core.records.case import Case, Command
from machine_core.records.faults import GraderFault
from machine_core.records.files import folders_above

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__", "__snapshots__", "__mocks__", "testdata"})
_TEST_NAME = re.compile(r"(tests?([_-].*)?|.*[._-](tests?|spec)|run_?tests)\.\w+|.*Tests?\.(java|kt|cs)")
_RUNNER_SETTINGS = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|.*\.(dist|egg)-info|(jest|vitest)\.(config|setup|workspace)\..*|\.mocharc\..*"
    r"|\.cargo"
)
_SHARED_SETTINGS = frozenset({"setup.cfg", "tox.ini"})
_NOT_SOURCE = re.compile(
    r"(^|/)(docs?|\.github|requirements)/|\.(md|rst|txt|lock|sum|ya?ml|toml|cfg|ini)$|(^|/)([^./]*|package(-lock)?\.json)$"
)
_RUNNER_MODULES = sys.stdlib_module_names | {
    *("sitecustomize", "usercustomize"),
    *("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"),
}
_INSTALLED = frozenset({".git", ".venv", "venv", "site-packages", "node_modules", "__pycache__"})
# These tell a test command what to run, or hold what it has built.
_RECIPES = {"npm": (".npmrc",), "make": ("GNUmakefile", "makefile", "Makefile"), "cargo": ("target",)}


def is_named_as_test(path: str) -> bool:
    return bool(_TEST_NAME.fullmatch(PurePosixPath(path).name))


def is_part_of_tests(path: str) -> bool:
    """All that lies in a folder of tests is a test, but .github/tests.yaml and requirements/tests.txt are not."""
    parts = path.split("/")
    is_in_tests = not _TEST_FOLDERS.isdisjoint(parts[:-1]) or any(map(_RUNNER_SETTINGS.fullmatch, parts))
    return is_in_tests or (is_named_as_test(path) and is_source(path))


def is_source(path: str) -> bool:
    """Say whether it may be code, as documents and settings are not."""
    return not _NOT_SOURCE.search(path)


def is_installed(path: str) -> bool:
    return not _INSTALLED.isdisjoint(path.split("/"))


def hidden_test_command(case: Case) -> Command:
    if not (test := case.hidden_test or case.test):
        raise GraderFault("The case's hidden tests have no command. Give one in hidden.json, or add `test`.")
    return test


def words_of(case: Case) -> set[str]:
    """Give the words of its test commands, among which are the files that they name."""
    commands = filter(None, (case.test, case.hidden_test))
    return {word.removeprefix("./") for test in commands for word in " ".join([test.command, *test.args]).split()}


def could_sway_tests(path: str, case: Case, hidden: Collection[str]) -> bool:
    """This judges a file or folder in an environment, whose other files we do not know."""
    parts = path.split("/")
    if is_test_file(path, case) or parts[-1] in _SHARED_SETTINGS | _TEST_FOLDERS or path.endswith((".pth", ".pyc")):
        return True
    if any(map(_RUNNER_SETTINGS.fullmatch, parts)) or is_installed(path) or _is_recipe(path, case):
        return True
    return path not in case.files and _shadows(path, {"", "src", *(one.rpartition("/")[0] for one in hidden)})


def is_test_file(path: str, case: Case) -> bool:
    """Judge by its name, by its folder, or by whether a test command runs it and the solution leaves it alone."""
    if is_named_as_test(path) or not _TEST_FOLDERS.isdisjoint(path.split("/")[:-1]):
        return True
    return path in words_of(case) and (path in case.hidden or (bool(case.solution) and path not in case.solution))


def project_under_test(case: Case, work: Mapping[str, str]) -> dict[str, str]:
    """Give `work` with the case's own tests and runner settings in place of any others."""
    homes = {"", *(str(PurePosixPath(path).parent) for path in (*case.files, *case.hidden) if is_named_as_test(path))}
    fixed = {path for path in {*work, *case.files} if _decides_verdict(path, case, work, homes)}
    own = {path: text for path, text in work.items() if path not in fixed}
    return overlaid(own, {path: text for path, text in case.files.items() if path in fixed})


def overlaid(below: Mapping[str, str], above: Mapping[str, str]) -> dict[str, str]:
    """Give both sets of files, less those below that stand where a file or folder above must go."""
    folders = {folder for path in above for folder in folders_above(path)}
    clear = {path for path in below if path not in folders and not any(f in above for f in folders_above(path))}
    return {path: text for path, text in below.items() if path in clear} | dict(above)


def _decides_verdict(path: str, case: Case, work: Mapping[str, str], test_homes: set[str]) -> bool:
    parts = path.split("/")
    if is_test_file(path, case) or any(map(_RUNNER_SETTINGS.fullmatch, parts)):
        return True
    if parts[-1] in _SHARED_SETTINGS:
        return "pytest" in work.get(path, "") + case.files.get(path, "")
    if _is_recipe(path, case):
        return path not in case.solution
    return path not in case.files and path not in case.solution and _shadows(path, test_homes)


def _is_recipe(path: str, case: Case) -> bool:
    programs = (program for program, names in _RECIPES.items() if path.partition("/")[0] in names)
    return any(program in words_of(case) for program in programs)


def _shadows(path: str, test_homes: set[str]) -> bool:
    """Say whether Python would import this in place of a test or of a module that the tests rely on."""
    if not path.endswith(".py"):
        return False
    module = path.removesuffix(".py").removesuffix("/__init__")
    if module != path.removesuffix(".py") and is_named_as_test(f"{module}.py"):
        return True
    home, _, name = module.rpartition("/")
    return home in test_homes and name in _RUNNER_MODULES
