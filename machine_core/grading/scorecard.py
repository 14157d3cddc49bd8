"""A scorecard holds one run's scores on every criterion. Grading again pays for no verdict twice."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from operator import not_
from typing import Annotated

from pydantic import ConfigDict, Field

from machine_core.definition.machine import Machine
from machine_core.definition.output import as_graded, fits
from machine_core.definition.rubric import (
    Criterion,
    GraderSummary,
    Grading,
    Score,
    ShortenedScore,
    UnreadableScore,
    UnsureScore,
)
from machine_core.grading.jev import JevGrader
from machine_core.grading.judge import Judge
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError, describe, traceback_of
from machine_core.records.faults import AwaitBatch, GraderFault, ProviderFault, SetupFault, blame_missing_package
from machine_core.records.messages import ModelRequest
from machine_core.records.money import Nanos
from machine_core.records.run import Run
from machine_core.records.text import well_formed

_NO_CHANGES: dict[str, object] = {"file_changes": {}, "sandbox_changes": None, "step_changes": [], "patch": ""}


def forfeit(machine: Machine, criteria: Iterable[str], grading: Grading) -> Score | None:
    """Return the zero that such a run gets on every criterion, or None if the run is to be graded.

    No grader is asked, because many are content with silence: an empty reply is short, and leaks no card number.
    """
    run = grading.run
    if run.stop_reason == "loop_failed":
        return Score(0, "The agent crashed.")
    if run.has_answer:
        return None
    has_changed_files = run.file_changes or run.sandbox_changes or any(run.step_changes) or run.reward
    if has_changed_files and any(_grades_files(machine, name, grading) for name in criteria):
        return None
    why = "its reply is empty" if run.stop_reason == "finished" else f"it stopped as {run.stop_reason}"
    return Score(0, f"The run gave no answer: {why}.")


def _graded(machine: Machine, name: str, grading: Grading) -> Score:
    grader = machine.evaluator[name]
    with grading.guard(name, grader.summary):
        return grader.grade(machine.rubric[name], grading)


def _grades_files(machine: Machine, name: str, grading: Grading) -> bool:
    """Tests do. A check does if it would score the run otherwise without the changes that it made to its files."""
    grader = machine.evaluator[name]
    if grader.summary.is_paid:
        return False
    if grader.summary.runs_commands:
        return True

    def score(grading: Grading) -> float | None:
        try:
            return _graded(machine, name, grading).value
        except (Exception, SystemExit):  # It may well look for a file that is not there.
            return None

    return score(grading) != score(replace(grading, run=grading.run.model_copy(update=_NO_CHANGES)))


class Scorecard(Record):
    """It is filled one criterion at a time, so that an interruption or a fault wastes no verdict already paid for."""

    model_config = ConfigDict(frozen=False)

    snapshot: str = Field(description="Whose rubric this is.")
    weights: dict[str, Annotated[float, Field(gt=0)]] = Field(description="Of the criteria that apply to its case.")
    scores: dict[str, Score] = Field(default_factory=dict)
    faults: dict[str, str] = Field(default_factory=dict)
    tracebacks: dict[str, str] = Field(default_factory=dict, description="Of the faults that a grader raised.")
    broken: list[str] = Field(default_factory=list, description="The faults that only a change of the grader fixes.")
    was_rejected: bool = Field(False, description="A provider refused a judge's call for good.")
    shortened: list[str] = Field(default_factory=list, description="Criteria graded on a shortened transcript.")
    unreadable: list[str] = Field(default_factory=list, description="Criteria whose grader found no answer to read.")
    unsure: list[str] = Field(
        default_factory=list, exclude_if=not_, description="Criteria that took a tool's call for a success, unproven."
    )
    unscaled: dict[str, str] = Field(
        default_factory=dict,
        exclude_if=not_,
        description="What an Inspect scorer said, on a scale that we do not know.",
    )
    labels: dict[str, tuple[str, str]] = Field(
        default_factory=dict, exclude_if=not_, description="Of each `label()`: the expected label, and the given one."
    )
    is_forfeit: bool = Field(False, description="The run crashed or gave no answer, so no grader was asked.")
    fingerprints: dict[str, str] = Field(default_factory=dict, description="Of how each judge was asked.")
    addresses: dict[str, str] = Field(default_factory=dict, exclude_if=not_, description="A hash of where each was.")
    judges: list[str] = Field(default_factory=list)
    requests: list[ModelRequest] = Field(default_factory=list)

    @classmethod
    def blank(cls, machine: Machine, snapshot: str) -> "Scorecard":
        return cls(snapshot=snapshot, weights={name: criterion.weight for name, criterion in machine.rubric.items()})

    @property
    def reasons(self) -> dict[str, str]:
        return {name: score.reason for name, score in self.scores.items()} | self.unscaled

    @property
    def is_complete(self) -> bool:
        return bool(self.weights) and self.scores.keys() | self.unscaled.keys() == self.weights.keys()

    @property
    def score(self) -> float | None:
        """Give the weighted mean, or None unless every criterion has a score from 0 to 1."""
        if self.unscaled or not self.is_complete:
            return None
        weighted = sum(weight * self.scores[name].value for name, weight in self.weights.items())
        return weighted / sum(self.weights.values())

    @property
    def unreadable_share(self) -> float:
        """Say how much higher the score would be if every answer that could not be read were right."""
        return sum(self.weights[name] for name in self.unreadable) / sum(self.weights.values())

    @property
    def passed(self) -> bool | None:
        return None if self.score is None else all(score.value == 1 for score in self.scores.values())

    @property
    def cost(self) -> Nanos:
        return sum(request.cost for request in self.requests)

    @property
    def fault(self) -> str | None:
        return "; ".join(f"{name}: {fault}" for name, fault in self.faults.items()) or None


def fill(scorecard: Scorecard, machine: Machine, grading: Grading) -> None:
    """Grade each criterion that applies to the run's case and has no score yet."""
    scorecard.faults, scorecard.tracebacks, scorecard.broken, scorecard.was_rejected = {}, {}, [], False
    grading = replace(grading, run=_without_time(as_graded(grading.run, machine.output_schema)))
    if result := grading.run.inspect:
        from machine_core.grading.inspect_scores import unscaled_in, with_scorers

        machine = with_scorers(machine, result)
        scorecard.unscaled = unscaled_in(machine, has_crashed=grading.run.stop_reason == "loop_failed")
    try:
        rubric = _rubric_for(machine, grading)
    except DefinitionError as error:
        scorecard.scores, scorecard.faults = {}, dict.fromkeys(machine.rubric, well_formed(without_keys(str(error))))
        return
    scorecard.weights = {name: criterion.weight for name, criterion in rubric.items()}
    rubric = {name: criterion for name, criterion in rubric.items() if name not in scorecard.unscaled}
    scorecard.scores = {name: score for name, score in scorecard.scores.items() if name in rubric}
    if zero := forfeit(machine, rubric, grading):
        scorecard.scores, scorecard.is_forfeit = dict.fromkeys(rubric, zero), True
    # Judges go first, since a worker then stores the run as it reserves the judge's call.
    is_waiting = False
    for name in sorted(rubric, key=lambda name: not machine.evaluator[name].summary.is_paid):
        try:
            if name not in scorecard.scores:
                _fill_one(scorecard, machine, name, grading)
        except AwaitBatch:  # The other judges' calls go into the same batch.
            is_waiting = True
    scorecard.scores = {name: scorecard.scores[name] for name in rubric if name in scorecard.scores}
    scorecard.labels = dict(_labels(scorecard, machine, grading))
    if is_waiting:
        raise AwaitBatch


def _labels(scorecard: Scorecard, machine: Machine, grading: Grading) -> Iterator[tuple[str, tuple[str, str]]]:
    """A run that no grader was asked about counts too, as a miss of its class."""
    for name in scorecard.scores:
        if pair := getattr(machine.evaluator[name], "pair", None):
            with suppress(GraderFault):  # Such a run gets its zero even if its case has no label.
                yield name, pair(grading, is_forfeit=scorecard.is_forfeit)


def _without_time(run: Run) -> Run:
    """A check on latency would pass a run whose model's time is missing."""
    if run.is_timed:
        return run
    counterpart = run.counterpart and run.counterpart.model_copy(update={"hides_time": True})
    return run.model_copy(update={"hides_time": True, "counterpart": counterpart})


def _fill_one(scorecard: Scorecard, machine: Machine, name: str, grading: Grading) -> None:
    try:
        score = _graded(machine, name, grading)
        scorecard.scores[name] = Score(score.value, well_formed(score.reason))
        scorecard.shortened += [name] * isinstance(score, ShortenedScore)
        scorecard.unreadable += [name] * isinstance(score, UnreadableScore)
        scorecard.unsure += [name] * isinstance(score, UnsureScore)
    except SetupFault:
        raise
    except (GraderFault, ProviderFault) as fault:
        scorecard.faults[name] = well_formed(str(fault))
        scorecard.broken += [name] * (machine.evaluator[name].summary.kind == "check")
        scorecard.was_rejected |= isinstance(fault, ProviderFault) and not fault.is_passing
    except (Exception, SystemExit) as error:
        blame_missing_package(error, f"The grader of {name}")
        schema = machine.output_schema
        if schema and not fits(schema, grading.run.output):  # left ungraded, the model's failure would not count
            scorecard.scores[name] = Score(0, "The reply does not fit output_schema.")
            return
        scorecard.faults[name] = well_formed(without_keys(f"The grader raised {describe(error)}"))
        scorecard.tracebacks[name] = well_formed(without_keys(traceback_of(error)))
        scorecard.broken.append(name)


def _rubric_for(machine: Machine, grading: Grading) -> dict[str, Criterion]:
    """A run from a chat or the SDK has no case, so its own input stands for one."""
    run = grading.run
    case = grading.case or Case(
        id=run.id, input=run.input, expected=run.expected, files=run.start_files, metadata=run.metadata
    )
    if not (rubric := machine.rubric_for(case)):
        raise DefinitionError("No criterion applies to this run's input, so it has no score.")
    return rubric


def as_of_today(stored: Iterable[Case], today: Iterable[Case]) -> Iterator[Case | None]:
    """For each stored case, give today's case with the same input, under the stored id. Give None if there is none."""
    by_input = defaultdict[str, list[Case]](list)
    for case in today:
        by_input[_input_of(case)].append(case)
    for old in stored:
        same = by_input.get(_input_of(old), [])
        if len(same) > 1:  # Only an id can tell these apart.
            same = [case for case in same if case.id == old.id]
        kept = {"id": old.id, "environment": old.environment, "label_set": old.label_set}
        yield same[0].model_copy(update=kept) if same else None


def _input_of(case: Case) -> str:
    shown = {"input", "input_messages", "follow_ups", "files", "environment", "tools"}
    given = case.model_dump(mode="json", include=shown)
    given.get("environment", {}).pop("access", None)  # Options give this, and no file does.
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def take_corrections(run: Run, case: Case) -> bool:
    """Give the run its case's expected answer and metadata, and return whether that changed it."""
    if (run.expected, run.metadata) == (case.expected, case.metadata):
        return False
    if run.expected != case.expected:
        run.earlier_expected.append(run.expected)
    run.expected, run.metadata = case.expected, case.metadata
    return True


def fingerprints(machine: Machine, route_of: Callable[[GraderSummary], Route], run: Run) -> dict[str, str]:
    """Hash each judge's prompt inputs and model. A check has no hash: it is free, and any file could change it."""
    correction = (run.expected,) if run.earlier_expected else ()
    found = {}
    for name, grader in machine.evaluator.items():
        if type(grader) in (Judge, JevGrader):
            route = route_of(grader.summary)
            asked = (grader, machine.rubric[name].description, machine.intent, route.hashed_name, route.effort)
            inputs: tuple[object, ...] = correction
            if isinstance(grader, Judge):
                inputs = correction * grader.sees_expected + grader.further_inputs(run)
            found[name] = hashlib.sha256(ascii(asked + inputs).encode()).hexdigest()[:16]
    return found


def keep_unchanged(scorecard: Scorecard, earlier: Iterable[Scorecard]) -> None:
    """`earlier` is newest first."""
    for old in (one for one in earlier if not one.is_forfeit):
        for name, fingerprint in scorecard.fingerprints.items():
            if name in old.scores and name not in scorecard.scores and old.fingerprints.get(name) == fingerprint:
                scorecard.scores[name] = old.scores[name]
                scorecard.shortened += [name] * (name in old.shortened)
                scorecard.judges += [judge for judge in old.judges if judge not in scorecard.judges]
