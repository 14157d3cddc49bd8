"""Tools for files. A docstring is what the model is told, and a MachineError is what it reads when a call fails."""

import difflib
import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from machine_core import MachineError, Sandbox, tool

MOST_LINES = 400
MOST_CHARACTERS = 24_000
LONGEST_LINE = 500


@tool
def list_files(sandbox: Sandbox, path: str = ".") -> str:
    """List every file under a folder of the project. Where there are too many, its subfolders are only counted."""
    names = sandbox.list(path)
    if fitting(names) < len(names):
        mixed = len({name.startswith("/") for name in names}) > 1  # Names outside the project are absolute.
        depth = 1 if mixed else len(posixpath.commonpath(names)) + 1
        counts = Counter(name[: name.find("/", depth) + 1] or name for name in names)
        names = [f"{name} ({count:,} files)" if name.endswith("/") else name for name, count in counts.items()]
    return shortened(names, "List one folder at a time.") or "There are no files."


@tool
def read_file(sandbox: Sandbox, path: str, first_line: int = 1) -> str:
    """Read up to 400 lines of a file. Each comes after its number and a tab, which are not part of the file."""
    lines = lines_of(sandbox.read(path))
    if not lines:
        return f"{path} is empty."
    if not 1 <= first_line <= len(lines):
        raise MachineError(f"first_line must be from 1 to {len(lines)}, the last line of {path}.")
    numbered = [f"{number}\t{line}" for number, line in enumerate(lines[first_line - 1 :], first_line)]
    return shortened(numbered, f"Go on with first_line={first_line + fitting(numbered)}.")


@tool
def search_files(sandbox: Sandbox, text: str, path: str = ".") -> str:
    """Find the lines that hold some text, in any letter case. The text is not a regular expression."""
    if not text:
        raise MachineError("Give some text to search for.")
    found = [
        f"{name}:{number}: {line}"
        for name, content in texts_under(sandbox, path)
        if text.casefold() in content.casefold()
        for number, line in enumerate(lines_of(content), 1)
        if text.casefold() in line.casefold()
    ]
    return shortened(found, "Search for longer text, or in one folder.") or f"No file holds {text!r}."


@tool
def edit_file(sandbox: Sandbox, path: str, old: str, new: str) -> str:
    """Replace `old` with `new`. `old` must stand in the file exactly once, indentation and all."""
    if not old:
        raise MachineError("`old` is empty. Give the text to replace, or use write_file.")
    content = sandbox.read(path)
    if "\r\n" in content:  # read_file does not show the model a file's line endings
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    before, found, after = content.partition(old)
    if not found:
        likely = difflib.get_close_matches(old.strip().partition("\n")[0][:LONGEST_LINE], lines_of(content), n=1)
        hint = f" The nearest line is {likely[0]!r}." if likely else ""
        raise MachineError(f"`old` is not in {path}.{hint} Read the file, and copy the text without line numbers.")
    if old in content[len(before) + 1 :]:
        raise MachineError(f"`old` is in {path} more than once. Add the lines around it, to make it unique.")
    sandbox.write(path, before + new + after)
    return f"Edited {path}."


@tool
def write_file(sandbox: Sandbox, path: str, content: str) -> str:
    """Make a file and its folders, or replace all that a file holds."""
    sandbox.write(path, content)
    return f"Wrote {path}."


FILE_TOOLS = (list_files, read_file, search_files, edit_file, write_file)


def texts_under(sandbox: Sandbox, path: str) -> Iterator[tuple[str, str]]:
    for name in sandbox.list(path):
        with suppress(MachineError):  # not text
            yield name, sandbox.read(name)


def lines_of(text: str) -> list[str]:
    """As a traceback counts them. `splitlines` would also break at a form feed."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def shortened(lines: list[str], advice: str) -> str:
    """Every later request pays for a tool's result again, so results are kept short."""
    shown = [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]} [cut]" for line in lines[: fitting(lines)]]
    if more := len(lines) - len(shown):
        shown.append(f"[{more:,} more. {advice}]")
    return "\n".join(shown)


def fitting(lines: list[str]) -> int:
    sizes = accumulate(min(len(line), LONGEST_LINE) for line in lines[:MOST_LINES])
    return sum(size <= MOST_CHARACTERS for size in sizes)
