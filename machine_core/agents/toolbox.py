"""The toolbox carries out the model's tool calls. It tells the model what goes wrong, and the run goes on."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from machine_core.definition.tool import Person, Tool
from machine_core.models.registry import without_keys
from machine_core.records.errors import MachineError, describe, traceback_of
from machine_core.records.faults import SetupFault, blame_missing_package
from machine_core.records.limits import MAX_TOOL_OUTPUT_CHARACTERS
from machine_core.records.messages import Image, Text, ToolCall, ToolResult
from machine_core.records.run import Stopwatch
from machine_core.records.text import excerpt, well_formed
from machine_core.sandbox.protocol import Sandbox, WatchedSandbox


class Toolbox:
    def __init__(
        self,
        tools: Sequence[Tool],
        clock: Stopwatch,
        sandbox: Sandbox | None = None,
        person: Person | None = None,
        *,
        keeps_calls: bool = False,
    ) -> None:
        """With `keeps_calls`, each result says what its tool did in the sandbox."""
        self.schemas = [tool.schema for tool in tools]
        self._tools = {tool.name: tool for tool in tools}
        self.clock = clock
        self.sandbox = WatchedSandbox(sandbox) if sandbox else None
        self._person = person
        self._keeps_calls = keeps_calls

    def call(self, call: ToolCall) -> ToolResult:
        started = self.clock()
        exception = trace = None
        images: list[Image] = []
        try:
            result = self._find(call.name).call(_parse(call.arguments), self.sandbox, self._person)
            (text, images), is_error = _text_and_images(result), False
        except SetupFault:
            raise
        except (Exception, SystemExit) as error:
            blame_missing_package(error, f"The tool {call.name}")
            text, is_error = f"Error: {describe(error)}", True
            if not isinstance(error, MachineError):
                # It is masked before it is cut, since the record could not recognize half of a key.
                exception, trace = excerpt(without_keys(describe(error)), 200), well_formed(traceback_of(error))
        if self.sandbox:
            self.sandbox.raise_swallowed_fault()
        ended, calls = self.clock(), self.sandbox.take_calls() if self.sandbox else []
        if (excess := len(text) - MAX_TOOL_OUTPUT_CHARACTERS) > 0:
            text = f"{text[:MAX_TOOL_OUTPUT_CHARACTERS]}\n[{excess:,} more characters were cut]"
        return ToolResult(
            call_id=call.id,
            name=call.name,
            text=well_formed(text),
            content=[Text(text=well_formed(text)), *images] if images else [],
            is_error=is_error,
            started=started,
            ended=ended,
            exception=exception,
            traceback=trace,
            sandbox_calls=calls if self._keeps_calls else [],
        )

    def _find(self, name: str) -> Tool:
        if name not in self._tools:
            raise MachineError(f"there is no tool named {name!r}. The tools are: {', '.join(self._tools) or 'none'}.")
        return self._tools[name]


def _parse(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise MachineError(f"the arguments are not valid JSON ({error}): {arguments[:500]}") from None
    if not isinstance(parsed, dict):
        raise MachineError(f"the arguments must be a JSON object, not {arguments[:500]}")
    return parsed


def _text_and_images(result: Any) -> tuple[str, list[Image]]:
    """A tool shows the model an image by returning it, alone or in a list."""
    items = result if isinstance(result, list | tuple) else [result]
    if not (images := [item for item in items if isinstance(item, Image)]):
        return _as_text(result), []
    return "\n".join(_as_text(item) for item in items if not isinstance(item, Image)) or "(an image)", images


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return json.dumps(to_jsonable_python(result, fallback=str), ensure_ascii=False)
