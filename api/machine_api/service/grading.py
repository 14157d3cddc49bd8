"""These operations choose the stored runs for a grading job, and the cases to grade them against."""

from functools import partial
from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.config import ProjectName
from machine_core.definition.snapshot import MachineName
from machine_core.grading.scorecard import as_of_today
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import Digest, Record
from machine_core.records.case import CaseLocation, CorrectedSets
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_workers.store.runs import run_choices
from machine_workers.store.runs.run_choices import ChosenRuns
from machine_workers.store.scheduling import progress, results
from machine_workers.store.versions import snapshots

RunCount = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_JOB)]


class UsedCases(Record):
    """Some stored runs answered this set of cases."""

    hash: Digest
    held_out: bool
    location: CaseLocation
    member: str = Field(description="Who ran them.")


class TodaysCases(Record):
    project: ProjectName
    machine: MachineName
    job: str | None = None
    sets: dict[Digest, Digest | None] = Field(description="For each used set, today's cases, if there are any.")


class Corrections(Record):
    sets: CorrectedSets
    changed: list[str] = Field(description="The runs whose case has been corrected.")
    unmatched: list[str] = Field(description="The runs whose input none of today's cases has.")


class Regrading(Resource):
    @endpoint("GET", "/grading/case-sets", "viewer")
    def case_sets(self, project: str, machine: str, job: str | None = None) -> list[UsedCases]:
        """List the sets of cases that a machine's finished runs answered, or one job's, and where each was read."""
        with self.backend.database.read() as tx:
            job = job and progress.find_row(tx, job).id
            used = dict(run_choices.suites_with_runs(tx, project, machine, job))
            suites = {suite: results.job_info(tx, suite) for suite in {*used.values(), *filter(None, [job])}}
        pairs = [(hash, suites[suite]) for hash, suite in used.items()]
        if job and isinstance(spec := suites[job].spec, SuiteSpec) and spec.cases.hash not in used:
            pairs.append((spec.cases.hash, suites[job]))  # Its tasks keep these, even once its runs are corrected.
        return [
            UsedCases(hash=hash, held_out=ran.cases.held_out, location=ran.location, member=info.member)
            for hash, info in pairs
            if isinstance(ran := info.spec, SuiteSpec) and ran.kind != "run"
        ]

    @endpoint("POST", "/grading/corrections", "member")
    def corrections(self, request: TodaysCases) -> Corrections:
        """Store each set again with today's case wherever the input is the same. Upload today's cases first."""
        database, sets, changed, unmatched = self.backend.database, {}, [], []
        for hash, today in request.sets.items():
            with database.read() as tx:
                stored = snapshots.get_cases(tx, hash)
                found = list(as_of_today(stored, snapshots.each_case(tx, today) if today else ()))
                places = {place for place, case in enumerate(found) if case not in (None, stored[place])}
                runs_at = partial(run_choices.at_positions, tx, request.project, request.machine, request.job, hash)
                changed += runs_at(places)
                unmatched += runs_at({place for place, case in enumerate(found) if case is None})
            if places:
                with database.write(locked=False) as tx:
                    sets[hash] = snapshots.put_cases(tx, [new or old for new, old in zip(found, stored, strict=True)])
        return Corrections(sets=sets, changed=changed, unmatched=unmatched)

    @endpoint("GET", "/grading/due", "viewer")
    def due(
        self,
        project: str,
        machine: str,
        snapshot: Digest,
        every: bool = False,
        limit: RunCount = MAX_TRIALS_PER_JOB,
        job: str | None = None,
    ) -> ChosenRuns:
        """List the finished runs that this snapshot's rubric has not graded, all with `every`, or a `job`'s."""
        with self.backend.database.read() as tx:
            return run_choices.to_grade(tx, project, machine, snapshot, limit, every=every, job=job)

    @endpoint("GET", "/grading/done", "viewer")
    def done(
        self,
        project: str,
        machine: str,
        snapshot: Digest,
        marked: bool = False,
        limit: RunCount = MAX_TRIALS_PER_JOB,
        criterion: str | None = None,
        job: str | None = None,
    ) -> ChosenRuns:
        """List the runs that this snapshot's rubric has graded, without echo's, or else a `job`'s graded runs.

        `marked` keeps those marked good or bad, as a whole or on `criterion`.
        """
        with self.backend.database.read() as tx:
            return run_choices.to_agree_on(
                tx, project, machine, snapshot, limit, marked=marked, criterion=criterion, job=job
            )
