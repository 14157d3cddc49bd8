"""A failed run's record shows signs of its cause: how it stopped, what raised, and what its graders said."""

import re
from typing import NamedTuple

from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import RunSummary
from machine_core.records.text import excerpt

_LONGEST = 240
_RAISED = re.compile(r"^(?:E +)?([\w.]*(?:Error|Exception))\b", re.MULTILINE)

_STOPPED: dict[str, str] = {
    "step_limit": "The agent reached its step limit",
    "cut_off": "The reply was cut off at the output limit",
    "context_full": "The conversation outgrew the model's context",
    "deadline": "The run reached its time limit",
    "filtered": "The provider filtered the reply",
    "malformed_call": "The model wrote a malformed tool call",
    "turn_limit": "The conversation reached its turn limit",
    "loop_failed": "The agent crashed",
    "invalid_output": "The reply does not fit output_schema",
}


class Sign(NamedTuple):
    heading: str  # a criterion's name, or our own words
    detail: str = ""  # a grader's reason or an exception, with the particulars of this run


def signs_of(run: RunSummary, scorecard: Scorecard) -> tuple[Sign, ...]:
    """Give the earliest thing that went wrong, since a run that crashed or was cut off then fails its graders too."""
    of_tools = [cause for cause in run.exceptions if cause.startswith("tool ")]
    if run.stop_reason == "loop_failed":
        return (Sign(_STOPPED["loop_failed"], next((one for one in run.exceptions if one not in of_tools), "")),)
    if of_tools:
        tool, _, exception = of_tools[0].removeprefix("tool ").partition(" raised ")
        return (Sign(f"The tool {tool} raised", excerpt(exception, _LONGEST)),)
    if stopped := _STOPPED.get(run.stop_reason or ""):
        return (Sign(stopped),)
    if "unparsed_tool_call" in run.symptoms:
        return (Sign("The reply holds a tool call as text"),)
    if scorecard.is_forfeit:
        return (Sign("The reply is empty"),)
    if scorecard.unreadable:
        return (Sign("A grader found no answer in the reply"),)
    return tuple(Sign(name, _gist(score.reason)) for name, score in scorecard.scores.items() if score.value < 1)


def evidence_of(run: RunSummary, signs: tuple[Sign, ...]) -> str:
    """Give what an example shows: the details, or else the reply."""
    details = " · ".join(sign.detail for sign in signs if sign.detail)
    return excerpt(details or (run.unreadable.ending if run.unreadable else run.output), _LONGEST)


def _gist(reason: str) -> str:
    """Tests print much below their first line. Of all that, the last exception's name tells failures apart best."""
    first, _, rest = reason.strip().partition("\n")
    return " ".join([excerpt(first, _LONGEST), *_RAISED.findall(rest)[-1:]])
