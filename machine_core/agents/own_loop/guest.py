"""This is the sandbox's end of the pipe. The loop shares this process, so the worker trusts nothing said here."""

import importlib
import json
import os
import random
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from machine_core.loop import ContextFull, Message, Tool, ToolCall


class Pipe:
    def __init__(self) -> None:
        self._from_worker, self._to_worker = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # so that a loop may print

    def exchange(self, kind: str, **fields: Any) -> Any:
        line = json.dumps({"kind": kind, **fields}, ensure_ascii=False, default=asdict)
        self._to_worker.write(line.encode(errors="replace") + b"\n")
        self._to_worker.flush()
        return json.loads(self._from_worker.readline())


class PipedTask:
    def __init__(self, pipe: Pipe, given: dict[str, Any]) -> None:
        self.input: str = given["input"]
        self.instructions: str = given["instructions"]
        self.tools = [Tool(**tool) for tool in given["tools"]]
        self.max_steps: int = given["max_steps"]
        self._pipe = pipe

    def ask(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        temperature: float | None = None,
        max_output_tokens: int | None = None,
        free_text: bool = False,
    ) -> Message:
        settings = {"temperature": temperature, "max_output_tokens": max_output_tokens, "free_text": free_text}
        reply = self._pipe.exchange("ask", messages=[*messages], tools=[*tools], **settings)
        if reply is None:
            raise ContextFull
        return Message(**reply | {"tool_calls": [ToolCall(**call) for call in reply["tool_calls"]]})

    def use(self, call: ToolCall) -> Message:
        return Message(**self._pipe.exchange("use", call=call))


def main() -> None:
    pipe = Pipe()
    given = pipe.exchange("ready")
    random.seed(given["seed"])  # a run that was paused starts again from the top, and should ask the same things
    try:
        output = importlib.import_module("loop").run(PipedTask(pipe, given))
        if not isinstance(output, str):
            raise TypeError(f"run(task) must return the answer as text, not {type(output).__name__}")
    except BaseException as error:
        trace = "".join(traceback.format_exception(error, limit=-8))
        pipe.exchange("fail", trace=trace[-4000:], context_full=isinstance(error, ContextFull))
    else:
        pipe.exchange("finish", output=output)


if __name__ == "__main__":
    main()
