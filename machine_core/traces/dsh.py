"""This writes DeepSeek Harness's session log, version 4. Its input tokens leave out the cached ones."""

import json
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from machine_core.models.prompt import ToolSchema
from machine_core.records.messages import ToolCall, ToolResult
from machine_core.records.run import Run
from machine_core.records.text import excerpt
from machine_core.records.usage import Usage
from machine_core.traces.turns import TraceStep, Utterance, unfold

_LONGEST_FOLDER_KEY = 251


def lines(run: Run, tools: Sequence[ToolSchema], cwd: Path) -> list[str]:
    log = _Log(run, tools)
    for one in unfold(run):
        if isinstance(one, Utterance):
            log.hear(one)
        else:
            log.take(one)
    log.end()
    header = {"type": "session", "version": 4, "id": run.id, "createdAt": round(run.started_at * 1000)}
    header |= {"cwd": str(cwd), "isSeeded": False, "delegationDepth": 0}
    return [json.dumps(line) + "\n" for line in (header, *log.events)]


def path_in_home(run: Run, cwd: Path) -> Path:
    dashed = re.sub(r"[/\\:]+", "-", str(cwd)).lstrip("-") or "root"
    key = re.sub(r"[^A-Za-z0-9._-]", lambda found: _escaped(found[0]), dashed)[:_LONGEST_FOLDER_KEY]
    return Path("sessions", f"--{key}--", run.id, "session.v4.jsonl.zstd")


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex().upper()
    return "".join(f"~{units[start : start + 4]}" for start in range(0, len(units), 4))


def compressed(log: Sequence[str]) -> bytes:
    """The header has a frame to itself, so that sessions can be listed without being read."""
    from zstandard import ZstdCompressor

    compressor = ZstdCompressor(write_checksum=True)
    return b"".join(compressor.compress(text.encode()) for text in (log[0], "".join(log[1:])))


class _Log:
    """A turn is a user's message and all that answers it. A step is one reply and its tool calls."""

    def __init__(self, run: Run, tools: Sequence[ToolSchema]) -> None:
        self.events: list[dict[str, Any]] = []
        self._run = run
        self._tools = tools
        self._model = {"provider": run.harness or "unknown", "model": run.model or "unknown"}
        self._failures = deque(sorted(run.failed_requests, key=lambda request: request.ended))
        self._unsent: list[Utterance] = []  # the format has messages only inside a step
        self._turn, self._step, self._now = 1, 0, 0.0
        self._add("turn/start", 0, {"turn": 1})

    def hear(self, said: Utterance) -> None:
        if self._step:
            self._end_turn({"kind": "completed"})
            self._turn, self._step = self._turn + 1, 0
            self._add("turn/start", said.at, {"turn": self._turn})
        self._unsent.append(said)

    def take(self, step: TraceStep) -> None:
        self._start_step(step.asked)
        reply = step.reply
        blocks = [_block("reasoning", reply.reasoning), _block("text", reply.text)]
        content = [block for block in blocks if block["text"]]
        content += [{"type": "tool-call", "id": call.id, **_named(call)} for call, _ in step.calls]
        message = self._message("assistant", content, kind="model", **self._model)
        usage = {"usage": _usage(reply.request.usage)} if reply.request and reply.request.usage else {}
        self._show("assistant/message", step.answered, {**self._place, "stream": [], "message": message, **usage})
        for call, result in step.calls:
            self._use_tool(call, result or ToolResult(call_id="", name="", text="It was not run.", is_error=True))
        self._add("step/end", self._now, self._place)

    def end(self) -> None:
        if self._unsent or self._failures:  # a step that got no reply
            last = self._failures[-1] if self._failures else None
            self._start_step(last.started if last else self._now)
            self._note_failures(until=float("inf"))
            self._add("step/end", self._now, self._place)
        title = excerpt(f"{self._run.machine}: {self._run.input}")
        self._add("session/title", self._now, {"title": title, "messageSeqs": [], "source": {"kind": "user"}})
        self._end_turn(_ending(self._run))

    def _start_step(self, at: float) -> None:
        self._note_failures(until=at)
        self._step += 1
        self._add("step/start", at, self._place)
        for said in self._unsent:
            role, content = said.message.role, [_block("text", said.message.text)]
            if role == "system":
                message = self._message(role, content, kind="system-prompt")
                self._show("system/message", at, {**self._place, "message": message})
            else:
                self._show("user/message", at, self._message(role, content, kind="user"))
        self._unsent.clear()
        if (self._turn, self._step) == (1, 1):
            tools = [tool.as_function["function"] for tool in self._tools]
            header = {"config": self._model, **({"tools": tools} if tools else {})}
            self._add("request/header", at, {"header": header, "reason": "initial"})

    def _use_tool(self, call: ToolCall, result: ToolResult) -> None:
        self._add("tool/call", result.started, {**self._place, "callId": call.id, **_named(call)})
        message = self._message("tool", [_block("text", result.text)], kind="tool", callId=call.id)
        message |= {"toolCallId": call.id, "isError": result.is_error}
        self._show("tool/result", result.ended, {**self._place, "message": message})

    def _note_failures(self, until: float) -> None:
        while self._failures and self._failures[0].ended <= until:
            request = self._failures.popleft()
            data = {"error": request.error, "durationMs": round((request.ended - request.started) * 1000)}
            self._add("machine/request-failed", request.ended, data, ignorable=True)

    def _end_turn(self, reason: dict[str, Any]) -> None:
        self._add("turn/end", self._now, {"turn": self._turn, "reason": reason})

    @property
    def _place(self) -> dict[str, int]:
        return {"turn": self._turn, "step": self._step}

    def _message(self, role: str, content: list[dict[str, Any]], **source: str) -> dict[str, Any]:
        return {"id": f"{self._run.id}-{len(self.events)}", "role": role, "content": content, "source": source}

    def _show(self, kind: str, at: float, data: dict[str, Any]) -> None:
        self._add(kind, at, data, surfaceOp="append")

    def _add(self, kind: str, at: float, data: dict[str, Any], **more: object) -> None:
        self._now = max(self._now, at)
        time = round((self._run.started_at + self._now) * 1000)
        self.events.append({"seq": len(self.events), "time": time, "type": kind, "data": data, **more})


def _block(kind: str, text: str) -> dict[str, Any]:
    return {"type": kind, "text": text}


def _named(call: ToolCall) -> dict[str, str]:
    return {"name": call.name, "arguments": call.arguments}


def _usage(usage: Usage) -> dict[str, int]:
    cached = {"cacheReadTokens": usage.cache_read, "cacheWriteTokens": usage.cache_write}
    reported = {name: count for name, count in cached.items() if count is not None}
    return {"inputTokens": usage.input, "outputTokens": usage.output, **reported}


def _ending(run: Run) -> dict[str, Any]:
    if run.error:
        return {"kind": "error", "error": {"message": run.error, "code": "RUN_FAILED"}}
    kinds: dict[str | None, str] = {"finished": "completed", "cut_off": "max-tokens"}
    return {"kind": kinds.get(run.stop_reason, "interrupted")}
