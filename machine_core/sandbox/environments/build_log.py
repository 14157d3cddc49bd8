"""Running a build's commands: what they print goes to a log, and its last line is the build's progress."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from machine_core.records.text import excerpt, printable
from machine_core.sandbox.backend import BuildFailed, Progress

_QUOTED_BYTES = 1500


@dataclass(frozen=True)
class BuildLog:
    path: Path
    deadline: float  # by the monotonic clock
    progress: Progress

    def run(
        self, step: str, command: Sequence[str | Path], failure: type[BuildFailed] = BuildFailed, **how: Any
    ) -> None:
        with self.path.open("ab", buffering=0) as log:
            log.write(f"[{step}]\n".encode())
            self.progress(step)
            how.setdefault("stdout", log)
            try:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, start_new_session=True, **how)
            except OSError as error:
                raise BuildFailed(f"An environment needs {command[0]}: {error.strerror}. Install it.") from None
        try:
            while not _has_ended(process):
                self.progress(excerpt(self._tail().rpartition("\n")[2], 100))
                if time.monotonic() > self.deadline:
                    raise self.failure(f'{step} ran out of time. Raise "build_seconds"', failure)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            raise self.failure(f"{step} ended with code {process.returncode}", failure)

    def output(self, step: str, command: Sequence[str | Path]) -> str:
        with self.path.with_suffix(".out").open("w+") as out:
            Path(out.name).unlink()
            self.run(step, command, stdout=out)
            out.seek(0)
            return out.read().strip()

    def failure(self, cause: str, kind: type[BuildFailed] = BuildFailed) -> BuildFailed:
        return kind(f"The environment could not be built: {cause}. The log, {self.path}, ends:\n{self._tail()}")

    def _tail(self) -> str:
        with self.path.open("rb") as log:
            log.seek(max(0, self.path.stat().st_size - _QUOTED_BYTES))
            return printable(log.read().decode(errors="replace").replace("\r", "\n")).strip()


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    return process.returncode is not None
