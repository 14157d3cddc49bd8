"""A run is given the form of a sample in an Inspect log."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from machine_api.service.records import RunDetail
from machine_core.jobs.report import RunSummary
from machine_core.records.messages import AssistantMessage, Image, Message, ModelRequest, Reasoning, Text, ToolResult
from machine_core.records.run import Run
from machine_core.records.text import as_text, excerpt
from machine_core.records.usage import Usage, total_usage

Json = dict[str, Any]

OVERALL = "(overall)"  # This score is a run's weighted mean of its criteria.

_SHORT = 1_000  # Inspect's summaries hold no longer value.
_TIMES = ("total_time", "working_time")
_IN_A_SUMMARY = ("id", "epoch", "uuid", "model_usage", "started_at", "completed_at", *_TIMES)


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def model_name(ours: str) -> str:
    return ours.replace(":", "/", 1)


def as_error(message: str) -> Json:
    return dict.fromkeys(("message", "traceback", "traceback_ansi"), message)


def sample_of(detail: RunDetail) -> Json:
    """Give what Inspect made of the run, if it did. A run that is not whole and at its end has an error."""
    summary, run = detail.summary, detail.run
    if run and run.stop_reason and run.inspect and run.inspect.log:
        unmeasured = dict.fromkeys(() if summary.is_timed else _TIMES)
        return {**json.loads(run.inspect.log), "epoch": summary.trial, **unmeasured}
    sample: Json = {
        "id": summary.case_id or summary.id,
        "epoch": summary.trial,
        "uuid": summary.id,
        "input": summary.input,
        "target": "",
        "started_at": moment(summary.started_at),
        **dict.fromkeys(_TIMES, summary.latency),
    }
    if error := _error(detail):
        sample["error"] = as_error(error)
    if run:
        sample |= {"scores": (scores := {} if run.inspect else _scores(detail)), **_contents(run, scores)}
        sample["model_usage"] = _by_model(detail, run)
    return sample


def summary_of(sample: Json, run: RunSummary) -> Json:
    """The viewer reads the summaries of all samples at once, so each leaves out whatever is long."""
    target = sample["target"]
    return {
        **{name: sample[name] for name in _IN_A_SUMMARY if name in sample},
        "input": excerpt(sample["input"], _SHORT) if isinstance(sample["input"], str) else run.input,
        "target": excerpt(target, _SHORT) if isinstance(target, str) else [excerpt(one, _SHORT) for one in target],
        "metadata": _short(sample.get("metadata", {})),
        "scores": {name: _short(score) | {"value": score["value"]} for name, score in sample.get("scores", {}).items()},
        "error": sample.get("error", {}).get("message"),
        "limit": sample.get("limit", {}).get("type"),
        "message_count": len(sample.get("messages", ())),
        "completed": True,
    }


def _short(values: Json) -> Json:
    cut = {name: excerpt(value, _SHORT) if isinstance(value, str) else value for name, value in values.items()}
    return {name: value for name, value in cut.items() if isinstance(value, str) or len(json.dumps(value)) <= _SHORT}


def _error(detail: RunDetail) -> str | None:
    summary, run = detail.summary, detail.run
    if run is None:
        return "The run has been pruned."
    if summary.stop_reason is None:
        return summary.error or f"The run is {summary.status}."
    crash = next((reply.loop_fault for reply in run.replies[-1:]), None)
    return summary.error or crash or ("Inspect gave no sample for this run." if run.inspect else None)


def _scores(detail: RunDetail) -> Json:
    """A run that lacks a verdict counts on no criterion, as in its report."""
    if detail.summary.score is None:
        return {}
    given = detail.scorecards[0].scores.items()
    scores = {name: {"value": score.value, "explanation": score.reason} for name, score in given}
    return {OVERALL: {"value": detail.summary.score, "answer": detail.summary.output}} | scores


def _contents(run: Run, scores: Json) -> Json:
    said = [message for message in run.messages if message.parts or message.role != "system"]
    messages = [_message(message) | {"id": f"{run.id}-{place}"} for place, message in enumerate(said)]
    events = list(_events(run, said, messages))
    outputs = [event["output"] for event in events if event["event"] == "model"]
    ended = events[-1]["completed"] if events else moment(run.started_at)
    target = "" if run.expected is None else as_text(run.expected)
    events += (
        {"event": "score", "timestamp": ended, "scorer": name, "score": score, "target": target}
        for name, score in scores.items()
    )
    return {
        "input": run.input,
        "target": target,
        "metadata": run.metadata | ({} if run.stop_reason in (None, "finished") else {"stop_reason": run.stop_reason}),
        "messages": messages,
        "output": (outputs[-1] if outputs and run.output else {"model": model_name(run.model), "choices": []}),
        "events": [event | {"uuid": f"{run.id}-event-{place}"} for place, event in enumerate(events)],
        "events_data": {"messages": messages, "calls": []},
        "completed_at": ended,
    }


def _events(run: Run, said: list[Message], messages: list[Json]) -> Iterator[Json]:
    """A call's input refers to the messages before it, so that a sample grows no faster than its run."""

    def timed(span: ModelRequest | ToolResult | None) -> Json:
        started, ended = (span.started, span.ended) if span else (0, 0)
        moments = {"timestamp": moment(run.started_at + started), "completed": moment(run.started_at + ended)}
        return moments | {"working_start": started, "working_time": ended - started}

    arguments: Json = {}
    for place, (one, message) in enumerate(zip(said, messages, strict=True)):
        if isinstance(one, AssistantMessage):
            arguments = {call["id"]: call["arguments"] for call in message.get("tool_calls", ())}
            model = model_name((one.request and one.request.model) or run.model)
            stop = "tool_calls" if one.tool_calls else "max_tokens" if one.finish_reason == "length" else "stop"
            output: Json = {
                "model": model,
                "choices": [{"message": message, "stop_reason": stop}],
                "completion": one.text,
            }
            if one.request and one.request.usage:
                output["usage"] = _usage(one.request.usage)
            prompt = {"input": [], "input_refs": [[0, place]], "tools": [], "tool_choice": "auto", "config": {}}
            yield {"event": "model", **timed(one.request), "model": model, **prompt, "output": output}
        elif isinstance(one, ToolResult):
            call = {"id": one.call_id, "function": one.name, "arguments": arguments.get(one.call_id, {})}
            result = {"result": one.text, "error": message.get("error"), "message_id": message["id"]}
            yield {"event": "tool", "type": "function", **timed(one), **call, **result, "events": []}


def _message(message: Message) -> Json:
    """Opaque parts are left out, since only their provider reads them."""
    content: list[Json] = []
    for part in message.parts:
        if isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            content.append({"type": "image", "image": part.url})
        elif isinstance(part, Reasoning):
            content.append({"type": "reasoning", "reasoning": part.text})
    is_plain = all(part["type"] == "text" for part in content)
    written: Json = {"role": message.role, "content": message.text if is_plain else content}
    if isinstance(message, AssistantMessage) and message.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, "function": call.name, "arguments": call.parsed_arguments or {}, "type": "function"}
            | ({"parse_error": f"It is no JSON object: {call.arguments}"} if call.parsed_arguments is None else {})
            for call in message.tool_calls
        ]
    elif isinstance(message, ToolResult):
        written |= {"tool_call_id": message.call_id, "function": message.name}
        written |= {"error": {"type": "unknown", "message": message.text}} if message.is_error else {}
    return written


def _by_model(detail: RunDetail, run: Run) -> Json:
    judging = (request for card in detail.scorecards[:1] for request in card.requests)
    made = (*(one for side in run.sides for one in side.requests), *run.judge_requests, *judging)
    usages = defaultdict[str, list[Usage]](list)
    for request in made:
        if request.usage:
            usages[model_name(request.model or run.model)].append(request.usage)
    return {model: _usage(total_usage(used)) for model, used in usages.items()}


def _usage(usage: Usage) -> Json:
    counts = {"input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.total}
    return counts | {"input_tokens_cache_read": usage.cache_read, "input_tokens_cache_write": usage.cache_write}
