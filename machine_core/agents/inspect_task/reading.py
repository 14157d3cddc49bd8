"""A task's samples are read once, where its job is submitted, and become its cases."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from machine_core.agents.inspect_task.process import TaskDescription, TaskProcess
from machine_core.agents.names import unmapped_in_task
from machine_core.cases.shelf import Shelf
from machine_core.definition.machine import Machine
from machine_core.grading.inspect_scores import is_of, scales_of
from machine_core.models.options import ModelChoice
from machine_core.models.route import Route
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, describe
from machine_core.records.faults import PauseJob
from machine_core.records.inspect_sample import DEFAULT_JUDGE, GRADER, OWN_MODEL
from machine_core.records.limits import MAX_CASE_BYTES, MIB
from machine_core.records.text import excerpt


@dataclass(frozen=True)
class TaskSamples:
    task: TaskDescription
    cases: Sequence[Case]
    unscaled: list[str]

    def trials(self, given: int | None) -> int:
        if (trials := given or self.task.epochs) < (fewest := self.task.fewest_epochs):
            raise MachineError(f"The task's reducers need {fewest} trials of each case. Give --trials {fewest}.")
        return trials


def read_task(machine: Machine, options: ModelChoice, limit: int | None) -> TaskSamples:
    """Nothing is paid for yet, so this refuses all that it can."""
    assert machine.inspect_task
    mapped = [*machine.models, *options.mapped_models, *[GRADER] * bool(options.judge_model)]
    model = Route(provider="echo", model=options.model or machine.model)
    routes = dict.fromkeys([OWN_MODEL, DEFAULT_JUDGE, *mapped], model)
    try:
        with closing(TaskProcess(machine, options.python or machine.python, routes, limit=limit)) as process:
            process.load()
            cases = Shelf(_cases_in(process.folder / "samples.jsonl"))
        if (task := process.task).unmapped and GRADER not in mapped:
            raise unmapped_in_task(task.unmapped[0])
    except PauseJob as refusal:
        raise MachineError(str(refusal)) from None
    if not cases:
        raise MachineError("The task has no samples. Check its arguments.")
    scales = scales_of(machine.inspect_task, task.scorers)
    _require_scorers(machine.inspect_task.ranges, task.scorers)
    if not (scales or machine.rubric):
        raise MachineError("The ranges leave out every scorer, so nothing would be measured.")
    return TaskSamples(task, cases, [name for name, scale in scales.items() if not scale.ends])


def _cases_in(file: Path) -> Iterator[Case]:
    seen = set[str]()
    with file.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_CASE_BYTES:
                raise MachineError(f"Sample {number} takes more than {MAX_CASE_BYTES // MIB} MiB with its files.")
            try:
                case = Case.model_validate_json(line)
            except ValidationError as error:
                raise MachineError(f"Sample {number} cannot be a case: {excerpt(describe(error), 300)}") from None
            if case.id in seen:
                raise MachineError(f"Two of the task's samples have the id {excerpt(case.id)}. Give each its own.")
            seen.add(case.id)
            yield case


def _require_scorers(stated: Iterable[str], scorers: Iterable[str]) -> None:
    for name in stated:
        if not any(is_of(scorer, name) for scorer in scorers):
            raise MachineError(f"A range is given for {name}, but the task's scorers are: {', '.join(scorers)}.")
