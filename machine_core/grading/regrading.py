"""Grading a run again: against its case as that is now, and without paying twice for one verdict."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.grading.jev import JevGrader
from machine_core.grading.judge import Judge
from machine_core.grading.scorecard import Scorecard
from machine_core.models.routing import Routing
from machine_core.records.case import Case
from machine_core.records.run import Run


def as_of_today(stored: Iterable[Case], today: Iterable[Case]) -> Iterator[Case | None]:
    """For each stored case, give today's case with the same input, under the stored id. Give None if there is none."""
    by_input = defaultdict[str, list[Case]](list)
    for case in today:
        by_input[_input_of(case)].append(case)
    for old in stored:
        same = by_input.get(_input_of(old), [])
        if len(same) > 1:  # Only an id can tell these apart.
            same = [case for case in same if case.id == old.id]
        yield same[0].model_copy(update={"id": old.id}) if same else None


def _input_of(case: Case) -> str:
    given = case.model_dump(mode="json", include={"input", "input_messages", "follow_ups", "files", "environment"})
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def take_corrections(run: Run, case: Case) -> bool:
    """Give the run its case's expected answer and metadata, and return whether that changed it."""
    if (run.expected, run.metadata) == (case.expected, case.metadata):
        return False
    if run.expected != case.expected:
        run.earlier_expected.append(run.expected)
    run.expected, run.metadata = case.expected, case.metadata
    return True


def fingerprints(machine: Machine, manifest: Manifest, routing: Routing, run: Run) -> dict[str, str]:
    """Hash each judge's prompt inputs and model. A check has no hash: it is free, and any file could change it."""
    correction = (run.expected,) if run.earlier_expected else ()
    found = {}
    for name, grader in machine.evaluator.items():
        if type(grader) in (Judge, JevGrader):
            route = manifest.judge_route(routing, grader.summary)
            asked = (grader, machine.rubric[name].description, machine.intent, route.hashed_name, route.effort)
            found[name] = hashlib.sha256(ascii(asked + correction).encode()).hexdigest()[:16]
    return found


def keep_unchanged(scorecard: Scorecard, earlier: Iterable[Scorecard]) -> None:
    """`earlier` is newest first."""
    for old in (one for one in earlier if not one.is_forfeit):
        for name, fingerprint in scorecard.fingerprints.items():
            if name in old.scores and name not in scorecard.scores and old.fingerprints.get(name) == fingerprint:
                scorecard.scores[name] = old.scores[name]
                scorecard.shortened += [name] * (name in old.shortened)
                scorecard.judges += [judge for judge in old.judges if judge not in scorecard.judges]
