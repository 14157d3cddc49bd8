"""A symptom is a sign that a run's score may say more about the set-up than about the agent."""

import re
from collections import Counter
from typing import Literal

from machine_core.grading.scorecard import Scorecard
from machine_core.records.run import Run
from machine_core.records.text import excerpt

Symptom = Literal[
    "empty_reply",
    "unparsed_tool_call",
    "schema_ignored",
    "cut_off_at_lowered_cap",
    "loop_failed_at_start",
    "unmetered_agent",
    "took_another_path",
    "tool_success_unknown",
    "shortened_for_judge",
    "broken_grader",
]

# Each follows "N runs".
EXPLANATIONS: dict[Symptom, str] = {
    "empty_reply": "ended with an empty reply.",
    "unparsed_tool_call": "ended with a tool call in the reply's text. Switch on the server's tool parser "
    "(vLLM: --enable-auto-tool-choice --tool-call-parser; llama.cpp: --jinja).",
    "schema_ignored": "ended with a reply that is not JSON, despite output_schema. The server may ignore the schema, "
    'as llama.cpp does unless api = "chat".',
    "cut_off_at_lowered_cap": "ran out of room, with max_output_tokens lowered to fit the server's context window.",
    "loop_failed_at_start": "failed in loop.py or in the machine's agent before calling the model.",
    "unmetered_agent": "answered without a call through the gateway. What the agent spent elsewhere is not counted.",
    "took_another_path": "started again after a pause or a crash, and took another path. Only the last attempt is "
    "graded, and every attempt is in the cost.",
    "tool_success_unknown": "passed called() on a call whose success cannot be known, since the agent gives a tool's "
    "errors to the model as plain text. To be sure, check the result with tool_calls(run).",
    "shortened_for_judge": "did not fit the judge's context, and had the middle left out.",
    "broken_grader": "could not be graded because of a fault in a grader's code.",
}

_TOOL_CALL_SYNTAX = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<.tool.calls?.(section.)?begin")
_MOST_CAUSES = 10


def symptoms_of(run: Run, scorecard: Scorecard | None) -> list[Symptom]:
    replies = run.replies
    last = replies[-1] if replies and run.stop_reason else None
    found: dict[Symptom, object] = {
        "empty_reply": last and run.stop_reason == "finished" and not (last.text.strip() or run.final_calls),
        "unparsed_tool_call": last and not last.tool_calls and _TOOL_CALL_SYNTAX.search(last.text),
        "schema_ignored": run.stop_reason == "invalid_output" and not run.output.lstrip().startswith(("{", "[")),
        "cut_off_at_lowered_cap": last and run.stop_reason == "cut_off" and last.request and last.request.lowered_cap,
        "loop_failed_at_start": run.stop_reason == "loop_failed" and not run.requests,
        "unmetered_agent": run.agent and run.stop_reason == "finished" and not run.requests,
        "took_another_path": run.stop_reason and any(side.earlier_attempts for side in run.sides),
        "tool_success_unknown": scorecard and scorecard.unsure,
        "shortened_for_judge": scorecard and scorecard.shortened,
        "broken_grader": scorecard and scorecard.broken,
    }
    return [symptom for symptom, is_found in found.items() if is_found]


def exceptions_in(run: Run) -> dict[str, int]:
    """Count what the machine's own tools and loop raised, by cause."""
    causes = [
        f"tool {one.name} raised {one.exception}" for side in run.sides for one in side.tool_results if one.exception
    ]
    if run.stop_reason == "loop_failed" and run.replies and (fault := run.replies[-1].loop_fault):
        causes.append(f"{run.agent or 'loop.py'}: {excerpt(fault.strip().splitlines()[-1], 200)}")
    return dict(Counter(causes).most_common(_MOST_CAUSES)) if causes else {}
