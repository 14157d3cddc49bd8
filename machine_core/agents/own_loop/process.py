"""A loop's process, and the limits on it. docs/how-to/evolve.md lists them."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from machine_core.agents.own_loop.requests import REQUESTS, Fail, Request
from machine_core.definition.machine import Machine
from machine_core.records.errors import describe
from machine_core.records.faults import StopReason
from machine_core.records.limits import MIB
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Dialogue, NoReply, SandboxFault, sandbox_backend
from machine_core.sandbox.limits import Limits

CPU_SECONDS = 10
OWN_SECONDS = 120.0  # of waiting for the loop, as against the model or a tool

# One process of one thread, so that the kernel can hold it to its limits while the worker is busy with a call.
_LIMITS = Limits(memory_bytes=512 * MIB, processes=1, disk_bytes=16 * MIB, files=1_000, output_bytes=16 * MIB)
_OPEN_FILES = 32
_SECONDS_TO_START = 120.0
_INTERFACE = Path(__file__).parents[2] / "loop.py"


class LoopStopped(Exception):
    """The loop stopped by its own doing, so its run is graded."""

    def __init__(self, stop_reason: StopReason, cause: str) -> None:
        super().__init__(cause)
        self.stop_reason = stop_reason


class LoopProcess:
    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self._seconds_left = OWN_SECONDS

    def answer(self, content: Any) -> Request:
        """Answer what it last said, and give what it says next."""
        started = time.monotonic()
        try:
            line = self._dialogue.exchange(json.dumps(content).encode() + b"\n", self._seconds_left)
            request = REQUESTS.validate_json(line)
        except NoReply as failure:
            if failure.timed_out:
                raise LoopStopped("deadline", f"The loop kept the run waiting for {OWN_SECONDS:g} s.") from None
            if failure.exit_code == 128 + signal.SIGXCPU:
                raise LoopStopped("deadline", f"The loop used more than {CPU_SECONDS} s of CPU time.") from None
            raise LoopStopped("loop_failed", f"The loop did not finish: {failure}.") from None
        except ValidationError as error:
            cause = excerpt(describe(error), 500)
            raise LoopStopped("loop_failed", f"The loop made a request that is not allowed: {cause}") from None
        self._seconds_left -= time.monotonic() - started
        if isinstance(request, Fail):
            raise LoopStopped("context_full" if request.context_full else "loop_failed", request.trace)
        return request


@contextmanager
def started(machine: Machine) -> Iterator[LoopProcess]:
    """It waits to be given its task, and has run none of the loop's code yet."""
    limits = [f"--cpu={CPU_SECONDS}:{CPU_SECONDS + 1}", f"--as={_LIMITS.memory_bytes}", f"--nofile={_OPEN_FILES}"]
    python = ["env", "PYTHONHASHSEED=0", "python", "-S", "guest.py"]
    with sandbox_backend().open_dialogue(
        {**machine.loop, **_our_files()}, "prlimit", [*limits, "--", *python], _LIMITS
    ) as dialogue:
        try:
            dialogue.exchange(b"", _SECONDS_TO_START)
        except NoReply as failure:
            raise SandboxFault(f"Python did not start in the loop's sandbox: {failure}.") from None
        yield LoopProcess(dialogue)


def task_for(machine: Machine, input: str, seed: str) -> dict[str, Any]:
    """All that a loop ever learns of its case is the input."""
    tools = [tool.schema.model_dump() for tool in machine.tools]
    return {
        "input": input,
        "instructions": machine.instructions,
        "tools": tools,
        "max_steps": machine.max_steps,
        "seed": seed,
    }


@cache
def _our_files() -> dict[str, str]:
    return {
        "guest.py": Path(__file__).with_name("guest.py").read_text(),
        "machine_core/__init__.py": "",
        "machine_core/loop.py": _INTERFACE.read_text(),
    }
