"""This writes Harbor's Agent Trajectory Interchange Format, 1.8. Its prompt tokens include the cached ones."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from machine_core.models.prompt import ToolSchema
from machine_core.records.messages import ModelRequest, ToolCall, ToolResult
from machine_core.records.money import to_dollars
from machine_core.records.run import Run
from machine_core.records.usage import Usage
from machine_core.traces.turns import TraceStep, Utterance, unfold


def document(run: Run, tools: Sequence[ToolSchema], score: float | None = None) -> dict[str, Any]:
    steps = [_said(run, one) if isinstance(one, Utterance) else _step(run, one) for one in unfold(run)]
    definitions = [tool.as_function for tool in tools]
    reported = run.usage if any(request.usage for request in run.requests) else None
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": run.id,
        "agent": _known(
            name=run.machine,
            version=run.version,
            model_name=run.model,
            tool_definitions=definitions or None,
            extra={"harness": run.harness},
        ),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {
            **{f"total_{name}": count for name, count in _tokens(reported).items()},
            "total_cost_usd": to_dollars(run.cost),
            "total_steps": len(steps),
            "extra": _known(
                model_seconds=round(run.model_seconds, 6) if run.is_timed else None,
                tool_seconds=round(run.tool_seconds, 6),
            ),
        },
        "extra": _known(
            case=run.case_id,
            trial=run.trial,
            score=score,
            stop_reason=run.stop_reason,
            error=run.error,
            failed_requests=[_failure(run, request) for request in run.failed_requests] or None,
        ),
    }


def _said(run: Run, said: Utterance) -> dict[str, Any]:
    return {"timestamp": _time(run, said.at), "source": said.message.role, "message": said.message.text}


def _step(run: Run, step: TraceStep) -> dict[str, Any]:
    results = [_result(run, call, result) for call, result in step.calls if result]
    return _known(
        timestamp=_time(run, step.answered),
        source="agent",
        model_name=(step.reply.request and step.reply.request.model) or run.model,
        message=step.reply.text,
        reasoning_content=step.reply.reasoning or None,
        tool_calls=[_call(call) for call, _ in step.calls] or None,
        observation={"results": results} if results else None,
        metrics=step.reply.request and _metrics(run, step.reply.request),
    )


def _metrics(run: Run, request: ModelRequest) -> dict[str, Any]:
    written = request.usage and request.usage.cache_write
    extra = _known(**_span(run, request), cache_creation_input_tokens=written, cost_estimated=request.estimated or None)
    return {**_tokens(request.usage), "cost_usd": to_dollars(request.cost), "extra": extra}


def _failure(run: Run, request: ModelRequest) -> dict[str, Any]:
    return {**_span(run, request), "error": request.error, "cost_usd": to_dollars(request.cost)}


def _tokens(usage: Usage | None) -> dict[str, Any]:
    if usage is None:
        return {}
    return _known(prompt_tokens=usage.prompt, completion_tokens=usage.output, cached_tokens=usage.cache_read)


def _call(call: ToolCall) -> dict[str, Any]:
    named = {"tool_call_id": call.id, "function_name": call.name}
    with suppress(ValueError, RecursionError):
        if (arguments := call.parsed_arguments) is not None:
            json.dumps(arguments, allow_nan=False)  # Python reads NaN and 1e999, which other readers refuse
            return {**named, "arguments": arguments}
    return {**named, "arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _result(run: Run, call: ToolCall, result: ToolResult) -> dict[str, Any]:
    timed = _span(run, result) if result.ended else {}
    return {"source_call_id": call.id, "content": result.text, "extra": {**timed, "is_error": result.is_error}}


def _span(run: Run, timed: ModelRequest | ToolResult) -> dict[str, Any]:
    return {"started_at": _time(run, timed.started), "seconds": round(timed.ended - timed.started, 6)}


def _time(run: Run, seconds: float) -> str:
    return datetime.fromtimestamp(run.started_at + seconds, UTC).isoformat(timespec="milliseconds")


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
