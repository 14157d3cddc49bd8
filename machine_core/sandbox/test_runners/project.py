"""A case's tests run on someone's work, with all that decides the verdict put back."""

import re
import sys
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from machine_core.records.case import Case
from machine_core.records.files import folders_above

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__"})
_TEST_NAME = re.compile(r"(tests?([_-].*)?|.*[._-](tests?|spec)|run_?tests)\.\w+|.*Tests?\.(java|kt|cs)")
_RUNNER_SETTINGS = re.compile(r"conftest\.py|\.?pytest\.(ini|toml)|.*\.(dist|egg)-info")
_SHARED_SETTINGS = frozenset({"pyproject.toml", "setup.cfg", "tox.ini"})
_RUNNER_MODULES = sys.stdlib_module_names | {
    *("sitecustomize", "usercustomize"),
    *("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"),
}
_INSTALLED = frozenset({".git", ".venv", "venv", "site-packages", "node_modules", "__pycache__"})
_RECIPES = {"npm": ("package.json", ".npmrc"), "make": ("GNUmakefile", "makefile", "Makefile")}


def is_named_as_test(path: str) -> bool:
    return bool(_TEST_NAME.fullmatch(PurePosixPath(path).name))


def is_part_of_tests(path: str) -> bool:
    *folders, name = path.split("/")
    return is_named_as_test(path) or name == "conftest.py" or not _TEST_FOLDERS.isdisjoint(folders)


def could_sway_tests(path: str, case: Case, hidden: Collection[str]) -> bool:
    """This judges a file or folder in an environment, whose other files we do not know."""
    parts = path.split("/")
    if is_test_file(path, case) or parts[-1] in _SHARED_SETTINGS | _TEST_FOLDERS or path.endswith((".pth", ".pyc")):
        return True
    if any(_RUNNER_SETTINGS.fullmatch(part) or part in _INSTALLED for part in parts):
        return True
    if _is_recipe(path, case):
        return True
    return path not in case.files and _shadows(path, {"", "src", *(one.rpartition("/")[0] for one in hidden)})


def is_test_file(path: str, case: Case) -> bool:
    """Judge by its name, by its folder, or by whether a test command runs it and the solution leaves it alone."""
    if is_named_as_test(path) or not _TEST_FOLDERS.isdisjoint(path.split("/")[:-1]):
        return True
    commands = filter(None, (case.test, case.hidden_test))
    words = {word for test in commands for word in " ".join([test.command, *test.args]).split()}
    is_run = path in words or f"./{path}" in words
    return is_run and (path in case.hidden or (bool(case.solution) and path not in case.solution))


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
    """Say whether it tells a test command, such as `make`, what to run."""
    return any(test and path in _RECIPES.get(test.command, ()) for test in (case.test, case.hidden_test))


def _shadows(path: str, test_homes: set[str]) -> bool:
    """Say whether Python would import this in place of a test or of a module that the tests rely on."""
    if not path.endswith(".py"):
        return False
    module = path.removesuffix(".py").removesuffix("/__init__")
    if module != path.removesuffix(".py") and is_named_as_test(f"{module}.py"):
        return True
    home, _, name = module.rpartition("/")
    return home in test_homes and name in _RUNNER_MODULES
