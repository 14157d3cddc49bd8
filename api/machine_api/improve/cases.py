"""More cases for a machine: drafted by a model, or made from its runs."""

from collections import Counter
from dataclasses import dataclass, replace
from operator import itemgetter

from machine_api.client import Client, JobOptions
from machine_api.improve.specialize import typical_cases
from machine_api.service.records import Reason, every
from machine_api.workspace.case_files import CaseFile, own_cases
from machine_core.improve.gate.overlap import fingerprint, identity
from machine_core.improve.specialize.brief import Brief
from machine_core.improve.specialize.more_cases import DraftCasesSpec
from machine_core.improve.specialize.steps import Author
from machine_core.records.case import Case
from machine_core.records.errors import MachineError


def draft_spec(
    client: Client, name: str, count: int, options: JobOptions, *, held_out: bool, focus: str | None, author: str | None
) -> tuple[DraftCasesSpec, JobOptions]:
    """`options`' effort is the author's, and so is its model unless `author` names one."""
    loaded = client.workspace.load(name)
    training, secret = (own_cases(client.workspace, name, held_out=side) for side in (False, True))
    # A training case must not be modelled on a held-out one.
    if not (examples := training or (secret if held_out else [])):
        raise MachineError(f"{name} has no cases to show the author. Write one or two in its cases.json.")
    author = author or options.models.model
    models = options.models.model_copy(update={"model": author})
    focus = (focus or "").strip() or loaded.manifest.intent
    spec = DraftCasesSpec(
        brief=Brief(parent=client.upload(loaded), focus=focus, examples=typical_cases(examples)),
        author=Author(model=author and client.model_options(models).model, effort=models.effort),
        count=count,
        held_out=held_out,
        known=[client.upload_cases(side) for side in (training, secret) if side],
    )
    return spec, replace(options, models=models)


@dataclass(frozen=True)
class FromRuns:
    checked: int
    cases: list[Case]
    dropped: dict[str, int]


def from_runs(
    client: Client, name: str, file: CaseFile, *, held_out: bool, only: Reason | None, since: float
) -> FromRuns:
    """Oldest first. Of several runs of one input, the newest correction gives the case, or else the newest run."""
    workspace, find = client.workspace, client.service.runs.case_sources
    present = set(map(identity, [*own_cases(workspace, name, held_out=held_out), *file.cases()]))
    across = set(map(fingerprint, own_cases(workspace, name, held_out=not held_out)))
    by_input: dict[bytes, list[tuple[bool, Case]]] = {}
    dropped, checked = Counter[str](), 0
    for source in every(lambda cursor: find(workspace.project, name, only, since, cursor)):
        checked += 1
        if source.case is None:
            dropped["It has been pruned"] += 1
            continue
        by_input.setdefault(identity(source.case), []).append((source.is_corrected, source.case))
        if source.held_out is (not held_out):
            across.add(fingerprint(source.case))
    cases = []
    for key, alike in reversed(by_input.items()):
        _, case = max(alike, key=itemgetter(0))
        if fingerprint(case) in across:
            dropped[f"Its input is a {'training' if held_out else 'held-out'} case"] += len(alike)
        elif key in present:
            dropped["Its input is a case already"] += len(alike)
        else:
            dropped["Another run has the same input"] += len(alike) - 1
            cases.append(case)
    return FromRuns(checked, cases, dict((+dropped).most_common()))
