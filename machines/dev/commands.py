"""The tool that runs commands, and how graders read its result."""

import json
from dataclasses import dataclass

from machine_core import Sandbox, Tool, tool

from .files import texts_under

KEPT_AT_EACH_END = 6_000
MOST_WATCHED_FILES = 500
# Models write for bash, which some images lack.
IN_THE_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'


def command_tool(*, usual_seconds: float, lists_changes: bool) -> Tool:
    """To list the files that a command changed, the tool reads the whole project before and after it."""

    @tool
    def run_command(sandbox: Sandbox, command: str, timeout_seconds: float = usual_seconds) -> str:
        """Run a shell command in the project's folder. It gets no input, and `cd` and variables last only for it."""
        before = fingerprints(sandbox) if lists_changes else None
        result = sandbox.exec("sh", ["-c", IN_THE_BEST_SHELL, command], timeout=timeout_seconds)
        after = fingerprints(sandbox) if before is not None else None
        changed = [] if before is None or after is None else sorted({path for path, _ in before ^ after})
        output = "\n".join(filter(None, [result.stdout.rstrip(), result.stderr.rstrip()]))
        if (cut := len(output) - 2 * KEPT_AT_EACH_END) > 0:
            output = f"{output[:KEPT_AT_EACH_END]}\n[{cut:,} characters were cut]\n{output[-KEPT_AT_EACH_END:]}"
        return str(Report(result.exit_code, changed, output))

    return run_command


@dataclass(frozen=True)
class Report:
    """The first line is ours and the rest is the command's, so nothing that it prints can pass for ours."""

    exit_code: int
    changed: list[str]
    output: str

    def __str__(self) -> str:
        changes = {"changed": self.changed} if self.changed else {}
        return f"{json.dumps({'exit_code': self.exit_code, **changes})}\n{self.output}"

    @classmethod
    def parse(cls, text: str) -> "Report":
        first_line, _, output = text.partition("\n")
        return cls(**{"changed": []} | json.loads(first_line), output=output)


def fingerprints(sandbox: Sandbox) -> set[tuple[str, int]] | None:
    """None for a project too large to read around every command."""
    if len(sandbox.list()) > MOST_WATCHED_FILES:
        return None
    return {(path, hash(text)) for path, text in texts_under(sandbox, ".")}
