"""The tool that runs commands, and how graders read its result."""

import json
from dataclasses import dataclass

from machine_core import Sandbox, tool

from .files import texts_under

KEPT_AT_EACH_END = 6_000
MOST_WATCHED_FILES = 500


@tool
def run_command(sandbox: Sandbox, command: str, timeout_seconds: float = 60) -> str:
    """Run a shell command in the project's folder. It has no network and no input, and each starts afresh."""
    before = fingerprints(sandbox)
    result = sandbox.exec("sh", ["-c", command], timeout=timeout_seconds)
    after = fingerprints(sandbox) if before is not None else None
    changed = [] if before is None or after is None else sorted({path for path, _ in before ^ after})
    output = "\n".join(filter(None, [result.stdout.rstrip(), result.stderr.rstrip()]))
    if (cut := len(output) - 2 * KEPT_AT_EACH_END) > 0:
        output = f"{output[:KEPT_AT_EACH_END]}\n[{cut:,} characters were cut]\n{output[-KEPT_AT_EACH_END:]}"
    return str(Report(result.exit_code, changed, output))


@dataclass(frozen=True)
class Report:
    """The first line is ours and the rest is the command's, so nothing that it prints can pass for ours."""

    exit_code: int
    changed: list[str]
    output: str

    def __str__(self) -> str:
        return f"{json.dumps({'exit_code': self.exit_code, 'changed': self.changed})}\n{self.output}"

    @classmethod
    def parse(cls, text: str) -> "Report":
        first_line, _, output = text.partition("\n")
        return cls(**json.loads(first_line), output=output)


def fingerprints(sandbox: Sandbox) -> set[tuple[str, int]] | None:
    """None for a project too large to read around every command."""
    if len(sandbox.list()) > MOST_WATCHED_FILES:
        return None
    return {(path, hash(text)) for path, text in texts_under(sandbox, ".")}
