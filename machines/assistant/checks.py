"""Checks of what the assistant did, from its tool calls and the files it left."""

import re
from pathlib import PurePosixPath

from machine_core import Run, Score, changed_files, tool_calls

ASKS_FOR_A_CHANGE = re.compile(
    r"(?:^|[.,;:?!]\s+|\b(?:and|then|please|you) )"
    r"(?:add|append|change|convert|copy|correct|create|delete|edit|fix|make|move|put|remove|rename|replace|save|set"
    r"|sort|update|write)\b",
    re.IGNORECASE | re.MULTILINE,
)


def cites(run: Run) -> Score:
    """A case's `metadata.sources` lists where the answer is. Without it, any source that was used will do."""
    used = sources_used(run)
    if wanted := listed(run, "sources"):
        used &= set(wanted)
        if not used:
            return Score(0, f"Never used {' or '.join(wanted)}.")
    if not used:
        return Score(1, "Used no source.")
    if cited := sorted(source for source in used if names(run.output, source)):
        return Score(1, f"Cites {', '.join(cited):.300}.")
    return Score(0, f"Does not name {' or '.join(sorted(used)):.300}.")


def sources_used(run: Run) -> set[str]:
    known = {*run.files, *run.file_changes}
    used = set()
    for call in (call for call in tool_calls(run) if not call.is_error):
        if call.name == "web_fetch":
            used |= {call.arguments["url"].strip(), call.result.partition("\n")[0]}
        elif call.name in ("read_file", "write_file"):
            used.add(PurePosixPath(call.arguments["path"]).as_posix().removeprefix("/sandbox/"))
        elif call.name == "run_command":
            used |= {path for path in known if was_read(path, call.arguments["command"], call.result, run)}
    return used


def was_read(path: str, command: str, output: str, run: Run) -> bool:
    """The command names the file or shows a line of it, as `grep -r` and `cat *` do. `ls` does neither."""
    lines = (line.strip() for line in run.files.get(path, "").splitlines())
    return names(command, path) or any(len(line) >= 12 and line in output for line in lines)


def names(text: str, source: str) -> bool:
    """A file may go by its name alone, and a URL without its scheme or fragment. Neither may be part of another."""
    if is_url := re.match(r"https?://(?:www\.)?([^#]+)", source):
        pattern = rf"(?<![\w.-])(?:www\.)?{re.escape(is_url[1].rstrip('/'))}(?![./]?[\w-])"
    else:
        pattern = rf"(?<![\w.-]){re.escape(PurePosixPath(source).name)}(?!\.?[\w-])"
    return re.search(pattern, text, re.IGNORECASE) is not None


def changes_only_when_asked(run: Run) -> Score:
    """A case's `metadata.may_change` lists the files. Without it, as in a chat, the request's wording decides."""
    changed, allowed = changed_files(run), listed(run, "may_change")
    if allowed is None:
        allowed = changed if ASKS_FOR_A_CHANGE.search(run.input) else []
    if unasked := [path for path in changed if path not in allowed]:
        return Score(0, f"Changed {', '.join(unasked):.300} without being asked.")
    return Score(1, "Changed only what it was asked to." if changed else "Changed nothing.")


def listed(run: Run, key: str) -> list[str] | None:
    value = run.metadata.get(key)
    if value is not None and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        # The fault is the case's. Raising leaves the run ungraded.
        raise ValueError(f'metadata.{key} must be a list, as in ["notes.txt"].')
    return value
