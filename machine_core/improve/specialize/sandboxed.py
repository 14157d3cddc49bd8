"""This module hands one examination to a process in a fresh sandbox, and gets its report back."""

import os
import secrets
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from machine_core.definition.snapshot import Snapshot
from machine_core.improve.specialize import lint, probe
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt
from machine_core.sandbox.protocol import Sandboxes

R = TypeVar("R", bound=Record)

SECONDS = 120.0

_REQUEST_FILE = "request.json"
# The sandbox shows this package wherever it is installed, but that place may not be on its Python's path.
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"
_PACKAGES = Path(__file__).parents[3]


class NoReport(Exception):
    """The process did not come to its end."""


class Request(Record):
    task: Literal["lint", "probe"]
    parent: Snapshot
    child: str | None = Field(None, description="Its name.")
    files: dict[str, str] = Field(default_factory=dict, description="The child's own.")
    samples: list[probe.Sample] = Field(default_factory=list)
    report: str = Field(default_factory=lambda: secrets.token_hex(16), description="A file name that none can guess.")

    def child_snapshot(self) -> Snapshot | None:
        if self.child is None:
            return None
        inherited = {path: data for path, data in self.parent.files.items() if not path.startswith(f"{self.child}/")}
        own = {f"{self.child}/{name}": text.encode() for name, text in self.files.items()}
        return Snapshot(machine=self.child, files=inherited | own)


def ask(sandboxes: Sandboxes, request: Request, report: type[R]) -> R:
    """Neither printed output nor an exit code is ever taken for a report."""
    with sandboxes({_REQUEST_FILE: request.model_dump_json()}) as sandbox:
        result = sandbox.exec("python", ["-P", "-c", _START, str(_PACKAGES)], timeout=SECONDS)
        try:
            return report.model_validate_json(sandbox.read(request.report))
        except (MachineError, ValidationError):
            last_line = excerpt(result.stderr.strip().rpartition("\n")[2], 300)
            how = f"did not end within {SECONDS:g} s" if result.timed_out else f"exited with {result.exit_code}"
            raise NoReport(f"the process {how}, and left no report. {last_line}".strip()) from None


def main() -> None:
    request = Request.model_validate_json(Path(_REQUEST_FILE).read_bytes())
    Path(_REQUEST_FILE).unlink()
    place, child = Path(request.report).resolve(), request.child_snapshot()
    if request.task == "lint" and child:
        report: Record = lint.examine(child)
    else:
        report = probe.observe(request.parent, child, request.samples)
    place.write_text(report.model_dump_json(), encoding="utf-8")
    os._exit(0)  # before any thread or exit hook of the child's can rewrite it
