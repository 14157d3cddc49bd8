"""This module reads a child's code for faults. It runs in the sandbox, in a process that never runs that code."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from machine_core.definition.snapshot import MACHINE_FILE, Snapshot
from machine_core.improve.specialize.draft import CODE_FILES
from machine_core.records.base import Record
from machine_core.records.errors import describe

# Enough to examine a run. Leaving out the rest is no wall, but it makes mischief stand out to whoever approves.
ALLOWED_MODULES = frozenset(
    {"ast", "collections", "dataclasses", "datetime", "decimal", "difflib", "fnmatch", "fractions", "functools"}
    | {"itertools", "json", "math", "re", "shlex", "statistics", "string", "textwrap", "typing", "unicodedata"}
)
_REFUSED_NAMES = frozenset(
    {"breakpoint", "compile", "delattr", "eval", "exec", "getattr", "globals", "locals", "open", "setattr", "vars"}
)
_DIRECTIVE = re.compile(r"#\s*(?:type:\s*ignore|mypy:)|\A(?:.*\n)?[ \t]*#.*coding[:=]")
_FROM_SIDE_FILES = {"instructions": "instructions_from", "model": "model_from"}


class LintReport(Record):
    compiles: bool
    errors: list[str]


def examine(child: Snapshot) -> LintReport:
    code = {name: child.files[f"{child.machine}/{name}"].decode() for name in CODE_FILES}
    if errors := [error for name, text in code.items() if (error := _syntax_error(name, text))]:
        return LintReport(compiles=False, errors=errors)
    return LintReport(compiles=True, errors=[*broken_rules(code), *_type_errors(child)])


def _syntax_error(name: str, text: str) -> str | None:
    try:
        compile(text, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{name}:{error.lineno}: SyntaxError: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"{name}: {describe(error)}"
    return None


def broken_rules(code: Mapping[str, str]) -> Iterator[str]:
    for name, text in code.items():
        if _DIRECTIVE.search(text):
            yield f"{name}: no comment may silence mypy or set an encoding."
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.stmt | ast.expr):
                yield from (f"{name}:{node.lineno}: {word} may not be used." for word in _refused(node))
    calls = [node for node in ast.walk(ast.parse(code[MACHINE_FILE])) if _is_call(node, "define_child")]
    given = {word.arg: word.value for call in calls if isinstance(call, ast.Call) for word in call.keywords}
    for argument, function in _FROM_SIDE_FILES.items():
        if len(calls) != 1 or not _is_call(given.get(argument), function):
            yield f"{MACHINE_FILE} must call define_child once, with {argument}={function}(__file__)."


def _refused(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=names):
            return [f"the module {alias.name}" for alias in names if not _may_import(alias.name)]
        case ast.ImportFrom(module=str(module), level=0) if not _may_import(module):
            return [f"the module {module}"]
        case ast.Name(id=name) if name in _REFUSED_NAMES or (name.startswith("__") and name != "__file__"):
            return [name]
        case ast.Attribute(attr=name) if name.startswith("__"):
            return [name]
    return []


def _may_import(module: str) -> bool:
    return module in ("machine_core", "__future__") or module.partition(".")[0] in ALLOWED_MODULES


def _is_call(node: ast.AST | None, function: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == function


def _type_errors(child: Snapshot) -> list[str]:
    from mypy import api

    # mypy refuses a package whose name has a hyphen.
    folder = Path("machines", child.machine.replace("-", "_"))
    for path, content in child.files.items():
        if path.endswith(".py"):
            place = Path("machines", str(Path(path).parent).replace("-", "_"), Path(path).name)
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
    options = ["--config-file=", "--cache-dir=/dev/null", "--explicit-package-bases", "--follow-imports=silent"]
    options += ["--check-untyped-defs", "--no-error-summary", "--hide-error-codes"]
    out, err, status = api.run([*options, *(str(folder / name) for name in CODE_FILES)])
    errors = [f"mypy: {line.removeprefix(f'{folder}/')}" for line in out.splitlines() if ": error: " in line]
    return errors or ([f"mypy failed: {err or out}"] if status else [])
