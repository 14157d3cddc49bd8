"""These functions write the archive's files as text."""

import io
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.revision import Revision
from machine_core.records.messages import AssistantMessage, ToolResult
from machine_core.records.money import format_money
from machine_core.records.run import Run
from machine_core.records.text import excerpt, write_csv

Scores = Mapping[str, Sequence[float]]


def summary(revisions: Sequence[Revision]) -> str:
    lines = ["# What was tried, newest first", "Only scores under the same conditions compare.", ""]
    for revision in reversed(revisions):
        facts = "; ".join(f"{label} {value}" for label, value in _facts(revision).items())
        lines.append(f"- {revision.name} ({revision.standing}): {facts}. {excerpt(revision.hypothesis, 240)}")
    return "\n".join(lines) + "\n"


def about(revision: Revision) -> str:
    facts = _facts(revision)
    if measure := revision.measure:
        facts |= {"runs": str(measure.runs), "time-outs": str(measure.timeouts), "crashes": str(measure.crashes)}
    lines = [f"# {revision.name} ({revision.standing})", "", revision.hypothesis, ""]
    lines += [f"- {label}: {value}" for label, value in facts.items()]
    return "\n".join([*lines, *(["", revision.problem.text] if revision.problem else [])]) + "\n"


def _facts(revision: Revision) -> dict[str, str]:
    measure = revision.measure
    facts = {
        "parent": revision.parent and f"r{revision.parent}",
        "score": measure and f"{measure.score:.3f}",
        "predicted": None if revision.predicted is None else f"{revision.predicted:+.3f}",
        "effect": None if revision.effect is None else f"{revision.effect:+.3f}",
        "cost a run": measure and format_money(measure.cost),
        "tokens": measure and f"{measure.tokens:,.0f}",
        "turns": measure and f"{measure.turns:.1f}",
        "conditions": revision.conditions[:6],
    }
    return {label: value for label, value in facts.items() if value}


def scores(by_case: Scores) -> str:
    rows = ((case, round(fmean(trials), 3), len(trials)) for case, trials in by_case.items())
    return _csv(("case", "mean", "trials"), rows)


def best_by_case(by_revision: Mapping[str, Scores]) -> str:
    """Of revisions that score the same on a case, the first is named."""
    best: dict[str, tuple[float, str]] = {}
    for name, by_case in by_revision.items():
        for case, trials in by_case.items():
            if case not in best or fmean(trials) > best[case][0]:
                best[case] = fmean(trials), name
    return _csv(("case", "best", "mean"), ((case, name, round(mean, 3)) for case, (mean, name) in best.items()))


def _csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    write_csv(text, columns, (dict(zip(columns, row, strict=True)) for row in rows))
    return text.getvalue()


def trace(run: Run, scorecard: Scorecard | None, secret_criteria: set[str]) -> str:
    """The reasons of `secret_criteria` are left out, since they quote hidden tests."""
    parts = [(f"case {run.case_id}, trial {run.trial}", f"ended: {run.stop_reason or run.error or 'not yet'}")]
    for message in run.trajectory:
        if isinstance(message, AssistantMessage):
            parts += _parts_of_reply(message)
        else:
            parts.append((f"tool {message.name}" if isinstance(message, ToolResult) else message.role, message.text))
    if run.expected is not None:
        parts.append(("expected", str(run.expected)))
    for name, score in (scorecard.scores if scorecard else {}).items():
        parts.append((f"{name} scored {score.value:g}", "" if name in secret_criteria else score.reason))
    return "\n".join(f"## {label}\n{text}\n" for label, text in parts)


def _parts_of_reply(reply: AssistantMessage) -> list[tuple[str, str]]:
    parts = []
    if sent := reply.loop_prompt:
        parts.append(("the loop asks", f"with the first {sent.kept} messages of its last talk, and then:"))
        parts += [(f"sent as {role}", text) for role, text in sent.added]
    speaker = "model" if reply.request else "loop"
    said = {"reasoning": reply.reasoning, "says": reply.text, "failed": reply.loop_fault}
    parts += [(f"{speaker} {label}", text) for label, text in said.items() if text]
    return parts + [(f"{speaker} calls {call.name}", call.arguments) for call in reply.tool_calls]
