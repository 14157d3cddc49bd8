"""An Inspect task can be a machine. Its samples are the cases, and its scorers are the criteria."""

import json
import math
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from machine_core.definition.agent import InspectTask
from machine_core.definition.machine import Machine, MachineSettings, define_machine
from machine_core.records.errors import DefinitionError

# A budget needs a cap where Inspect sends none. This is the one that Inspect gives Claude.
_USUAL_CAP = 32_000
_SETTINGS = ("model", "models", "python", "max_steps", "max_output_tokens", "temperature", "top_p", "seed")


def from_inspect(
    task: str,
    *,
    name: str,
    args: Mapping[str, Any] | Sequence[str] = (),
    ranges: Mapping[str, tuple[float, float] | None] | None = None,
    requires: str | Iterable[str] = (),
    **settings: Unpack[MachineSettings],
) -> Machine:
    """`task` is "PACKAGE/TASK", or "FILE@TASK" with the file in the machine's folder.

    `ranges` gives the worst and the best value of a score, as in {"quality": (1, 10)}.
    """
    if not isinstance(task, str) or not ("/" in task or task.partition("@")[0].endswith(".py")):
        raise DefinitionError(f"An Inspect task is named as PACKAGE/TASK or FILE.py@TASK, and not as {task!r}.")
    if others := sorted(settings.keys() - _SETTINGS):
        raise DefinitionError(f"from_inspect has no setting {others[0]!r}. Its settings are: {', '.join(_SETTINGS)}.")
    stated = {score: _checked_range(score, ends) for score, ends in (ranges or {}).items()}
    settings["agent"] = InspectTask(posixpath.normpath(task), _checked_args(args), stated)
    intent = f"Do the Inspect task {task}."
    machine = define_machine(name=name, intent=intent, rubric={}, evaluator={}, requires=requires, **settings)
    return machine if "max_output_tokens" in machine.stated else replace(machine, max_output_tokens=_USUAL_CAP)


def _checked_args(args: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any] | Sequence[str]:
    if not isinstance(args, Mapping):
        if wrong := [pair for pair in args if not (isinstance(pair, str) and all(pair.partition("=")[:2]))]:
            raise DefinitionError(f"Write a task's argument as NAME=VALUE, and not as {wrong[0]!r}.")
        return list(args)
    try:
        return dict(json.loads(json.dumps(args)))
    except (TypeError, ValueError):
        raise DefinitionError("A task's args must be JSON data, since they go to another process.") from None


def _checked_range(score: str, ends: object) -> tuple[float, float] | None:
    match ends:
        case None:
            return None
        case (int() | float() as worst, int() | float() as best) if worst != best and math.isfinite(best - worst):
            return worst, best
    raise DefinitionError(f"The range of {score} must be two different numbers, the worst and then the best.")
