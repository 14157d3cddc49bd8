"""Not paying twice for one verdict."""

import hashlib
from collections.abc import Iterable

from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.grading.jev import JevGrader
from machine_core.grading.judge import Judge
from machine_core.grading.scorecard import Scorecard
from machine_core.models.routing import Routing


def fingerprints(machine: Machine, manifest: Manifest, routing: Routing) -> dict[str, str]:
    """Of all that a judge is asked by. A check has none: it is free, and any code or file could have changed it."""
    found = {}
    for name, grader in machine.evaluator.items():
        if type(grader) in (Judge, JevGrader):
            route = manifest.judge_route(routing, grader.summary)
            asked = (grader, machine.rubric[name].description, machine.intent, route.name, route.effort)
            found[name] = hashlib.sha256(ascii(asked).encode()).hexdigest()[:16]
    return found


def keep_unchanged(scorecard: Scorecard, earlier: Iterable[Scorecard]) -> None:
    """`earlier` is newest first."""
    for old in earlier:
        for name, fingerprint in scorecard.fingerprints.items():
            if name in old.scores and name not in scorecard.scores and old.fingerprints.get(name) == fingerprint:
                scorecard.scores[name] = old.scores[name]
                scorecard.shortened += [name] * (name in old.shortened)
                scorecard.judges += [judge for judge in old.judges if judge not in scorecard.judges]
