"""A loop's process may say only these things, within the limits that docs/how-to/evolve.md lists."""

import hashlib
import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from machine_core.definition.machine import Machine
from machine_core.records.base import Record
from machine_core.records.errors import describe
from machine_core.records.faults import StopReason
from machine_core.records.limits import MIB
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Dialogue, Limits, NoReply, SandboxFault, sandbox_backend

CPU_SECONDS = 10
OWN_SECONDS = 120.0  # of waiting for the loop, as against the model or a tool

# One process of one thread, so that the kernel can hold it to its limits while the worker is busy with a call.
_LIMITS = Limits(memory_bytes=512 * MIB, processes=1, disk_bytes=16 * MIB, files=1_000, output_bytes=16 * MIB)
_OPEN_FILES = 32
_SECONDS_TO_START = 120.0
_INTERFACE = Path(__file__).parents[2] / "loop.py"


class _Strict(Record):
    model_config = ConfigDict(extra="forbid")


class LoopToolCall(_Strict):
    id: str
    name: str
    arguments: str


class LoopMessage(_Strict):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: list[LoopToolCall] = Field(default_factory=list)
    cut_off: bool = False
    call_id: str = ""
    is_error: bool = False


class OfferedTool(_Strict):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str
    input_schema: dict[str, Any]

    @model_validator(mode="after")
    def _describes_arguments(self) -> Self:
        schema = self.input_schema
        if schema.get("type") != "object" or not isinstance(schema.get("properties", {}), dict):
            raise ValueError(f'the input_schema of {self.name} must be a JSON Schema with "type": "object"')
        return self


class AskRequest(_Strict):
    """It has no field for a model, a usage or a cost, so a loop can choose or claim none of them."""

    kind: Literal["ask"]
    messages: list[LoopMessage] = Field(min_length=1)
    tools: list[OfferedTool]
    temperature: float | None = Field(ge=0, le=2)
    max_output_tokens: int | None = Field(ge=1)
    free_text: bool = Field(False, exclude_if=not_)  # Stored digests were made without this field.

    @model_validator(mode="after")
    def _names_each_tool_once(self) -> Self:
        if len({tool.name for tool in self.tools}) < len(self.tools):
            raise ValueError("two tools have the same name")
        return self

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]


class UseRequest(_Strict):
    kind: Literal["use"]
    call: LoopToolCall


class Finish(_Strict):
    kind: Literal["finish"]
    output: str


class Fail(_Strict):
    kind: Literal["fail"]
    trace: str = Field(max_length=4000)
    context_full: bool


Request: TypeAlias = AskRequest | UseRequest | Finish | Fail

REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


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
