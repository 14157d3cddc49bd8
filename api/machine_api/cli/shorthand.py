"""`machine NAME`, for a machine that had its name before a release gave that name to a command.

Programs were written for both meanings, so the rest of the line decides. If it fits both, the command is meant.
"""

import re
from collections.abc import Callable
from itertools import pairwise

_SWITCHES = ("--eval", "--continue", "--json")  # `run`'s other options take a value


class _Line:
    """What follows the name, read as `machine run NAME` would read it."""

    def __init__(self, words: list[str]) -> None:
        self.options = [word.partition("=")[0] for word in words if word.startswith("--")]
        self.inputs = [
            word
            for before, word in pairwise(["", *words])
            if not word.startswith("--") and (not before.startswith("--") or "=" in before or before in _SWITCHES)
        ]
        self.first = words[0] if words else ""


# Each command that is newer than the first release, and how to tell a line that is meant for it.
NEWER_COMMANDS: dict[str, Callable[[_Line], bool]] = {
    "cases": lambda line: line.first in ("draft", "from-runs", "from-git", "check"),
    "diff": lambda line: len(line.inputs) > 1,
    "matrix": lambda line: "--instructions" in line.options or line.options.count("--model") > 1,
    "notify": lambda line: line.first in ("add", "list", "test", "remove"),
    "pause": lambda line: any(re.fullmatch("[0-9a-f]+", word) for word in line.inputs),
    "results": lambda line: "--out" in line.options or "--by" in line.options,
    "schedule": lambda line: line.first in ("add", "list", "remove"),
}


def fits_command(name: str, words: list[str]) -> bool:
    return "--help" in words or "-h" in words or NEWER_COMMANDS[name](_Line(words))
