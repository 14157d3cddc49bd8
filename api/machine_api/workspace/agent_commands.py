"""This reads the COMMAND of `--agent`. A command that could only crash is refused, since every run would score 0."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from machine_core.definition.agent import FUNCTION_NAME, command
from machine_core.definition.snapshot import require_no_key
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt
from machine_core.sandbox.bubblewrap.programs import programs_for

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""", re.DOTALL)
_FOR_A_SHELL = re.compile(r"[|&;<>`$]|^\s*\w+=|(?<!\S)~(?=/)")


def agent_words(text: str, *, runs_here: bool) -> list[str]:
    """Split it as a shell would. `runs_here` says that the workers have this computer's programs and settings."""
    require_no_key(text.encode(errors="replace"), "--agent")
    try:
        words = shlex.split(text)
    except ValueError:
        raise MachineError(f"--agent {excerpt(text)} has an open quote, or ends in a backslash. Correct it.") from None
    if not (words and words[0]):
        raise MachineError("--agent is empty. Give a program and its arguments, together in quotes.")
    if FUNCTION_NAME.fullmatch(words[0]):
        raise MachineError(f"--agent takes a program here. For a function, run: machine new NAME --agent {words[0]}")
    if syntax := _FOR_A_SHELL.search(_QUOTED.sub("", text)):
        raise MachineError(f"No shell reads --agent, so {syntax[0].strip()} would be plain text. Use: sh -c 'SCRIPT'")
    command(words)  # This refuses a misplaced placeholder.
    if file := _unreachable_file(words, runs_here):
        raise MachineError(
            f"--agent names the file {file}, which the agent's sandbox does not have. Give its full path, and name "
            "its folder in MACHINE_SANDBOX_FOLDERS on every worker."
        )
    return words


def _unreachable_file(words: Sequence[str], runs_here: bool) -> Path | None:
    folders = [Path("/dev"), *programs_for(words[0], words[1:]).folders]
    program_on_path = "/" not in words[0]
    for file in (Path(word.rpartition("=")[2]) for word in words[program_on_path:]):
        may_be_there = file.is_absolute() and (not runs_here or any(map(file.is_relative_to, folders)))
        if not may_be_there and os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a long prompt)
            return file
    return None
