"""Grading stored runs against their cases as the workspace has them today."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from machine_api.client import Client
from machine_api.service.grading import Corrections, TodaysCases, UsedCases
from machine_core.definition.manifest import Manifest
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import RunSummary
from machine_core.records.case_set import CaseLocation, CorrectedSets
from machine_core.records.notices import Caution
from machine_core.records.text import plural


def corrections(client: Client, name: str, job: str | None = None, file: Path | None = None) -> Corrections:
    """Read each suite's cases again from where it read them, or else from `file`."""
    workspace, grading = client.workspace, client.service.grading

    @cache
    def uploaded(location_json: str, held_out: bool) -> str | None:
        location = CaseLocation.model_validate_json(location_json)
        read = workspace.root / location.file if location.file else workspace.case_file(name, held_out=held_out)
        if not (path := file or (read if read and read.exists() else None)):
            return None
        return client.upload_cases(workspace.cases(name, path, **location.reading)).hash

    def is_readable(used: UsedCases) -> bool:
        """A teammate's job may not have this computer read a file outside the workspace."""
        is_inside = (workspace.root / (used.location.file or "")).resolve().is_relative_to(workspace.root.resolve())
        return not used.location.is_in_memory and (is_inside or used.member == client.service.team.me().name)

    sets = {
        used.hash: uploaded(used.location.model_dump_json(), used.held_out)
        for used in grading.case_sets(workspace.project, name, job)
        if file or is_readable(used)
    }
    return grading.corrections(TodaysCases(project=workspace.project, machine=name, job=job, sets=sets))


def announce(client: Client, found: Corrections, runs: Collection[str] | None = None) -> None:
    """Say what these runs, by default all, will be graded against."""
    changed, unmatched = set(found.changed), set(found.unmatched)
    if runs is not None:
        changed, unmatched = changed.intersection(runs), unmatched.intersection(runs)
    if changed:
        client.notify(Caution(f"{plural(len(changed), 'run')} will be graded against today's corrected cases."))
    if unmatched:
        client.notify(
            Caution(
                f"{plural(len(unmatched), 'run')} will be graded against the stored cases, since none of today's has "
                "the same input. To name another file: machine grade --cases FILE"
            )
        )


def corrected_sets(client: Client, job: str) -> CorrectedSets:
    """Find and announce the corrections to one job's cases."""
    suite = client.service.jobs.get(job)
    announce(client, found := corrections(client, suite.machine, suite.job))
    return found.sets


def grading_of(client: Client, machine: Manifest, run: RunSummary) -> GradeSpec:
    """Make the job that grades one stored run."""
    if not run.job:
        return GradeSpec(machine=machine, runs=[run.id])
    announce(client, found := corrections(client, machine.name, run.job), [run.id])
    return GradeSpec(machine=machine, runs=[run.id], corrected=found.sets)
