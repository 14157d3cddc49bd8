"""These operations grade stored runs again, against their cases as the workspace has them today."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.adhoc import ADHOC, Grader, adhoc_again
from machine_api.options import Flag, JobOptions, MachineName, RunId, StoredVersion
from machine_api.service.grading import Corrections, TodaysCases, UsedCases
from machine_api.service.records import Job
from machine_core.definition.manifest import CriterionSummary, Manifest
from machine_core.definition.rubric import GraderSummary
from machine_core.jobs.grade import AgreeSpec, GradeSpec, Reference
from machine_core.records.case import CaseLocation
from machine_core.records.errors import Caution, MachineError, NotFound
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.records.text import excerpt, plural

_HOW_TO_MARK = "Mark some: machine mark RUN good, or on the dashboard's Review page."
_USUAL_OPINIONS = 200

Newest = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_JOB, description="Use only this many runs, newest first.")]


class Regrade(JobOptions):
    """The agent does not run again, and earlier scorecards are kept. A judge that has not changed is not called
    again."""

    name: str | None = Field(None, description="Name the machine. You can leave the name out if you give --job.")
    job: str | None = Field(None, description="Grade only this suite's runs, with the options that the suite used.")
    grader: Grader = None
    cases: Path | None = Field(
        None, description="Read the expected answers from this file. The default is the file that each suite read."
    )
    all: bool = Field(False, description="Also grade the runs that are up to date, and call every judge again.")
    limit: Newest = MAX_TRIALS_PER_JOB

    def perform(self, client: Client) -> Job | None:
        """Give None if no run needs grading."""
        name, job, models, service = self.name, self.job, self.models, client.service
        if job:
            suite = service.jobs.get(job)
            if name and client.workspace.resolve(name) != suite.machine:
                raise MachineError(f"Job {suite.job} is of {suite.machine}, not of {name}. Leave the name out.")
            name, job, models = suite.machine, suite.job, models.over(service.experiments.options(suite.job))
        if not name or (self.grader and name != ADHOC):
            raise MachineError("Name a machine, or give --job JOB. --grader is for a job that was run with one.")
        around_grader = self.grader and adhoc_again(client, self.grader, models.model, job, self.cases)
        machine = client.upload(around_grader or client.workspace.load(name))
        due = service.grading.due(client.workspace.project, machine.name, machine.snapshot, self.all, self.limit, job)
        if due.left_out:
            client.notify(Caution(f"{plural(due.left_out, 'pruned run')} cannot be graded again."))
        corrected = corrections(client, machine.name, job, self.cases)
        if not (runs := list(dict.fromkeys([*due.runs, *corrected.changed]))[: self.limit]):
            return None
        announce(client, corrected, runs)
        spec = GradeSpec(machine=machine, runs=runs, reuse=not self.all, corrected=corrected.sets)
        return client.submit(spec, self, models)


class GradeRun(JobOptions):
    """The run's earlier scorecards are kept."""

    arguments = ("name", "run")

    name: MachineName
    run: RunId
    version: StoredVersion = Field(None, description="Grade with the rubric of this stored version.")

    def perform(self, client: Client) -> Job:
        machine, run = client.upload(client.load(self.name, self.version)), client.service.runs.get(self.run).summary
        if run.machine != machine.name:
            wrong = f"Run {run.id} is of {run.machine}, not of {machine.name}."
            raise MachineError(f"{wrong} Try: machine eval {run.machine} {run.id}")
        if not run.job:
            return client.submit(GradeSpec(machine=machine, runs=[run.id]), self)
        announce(client, found := corrections(client, machine.name, run.job), [run.id])
        return client.submit(GradeSpec(machine=machine, runs=[run.id], corrected=found.sets), self)


class Agree(JobOptions):
    """The command uses stored runs, and does not change their scores."""

    arguments = ("name", "criterion")

    name: str | None = Field(None, description="Name the machine. You can leave the name out if you give --job.")
    criterion: str | None = Field(
        None, description="Name the criterion. With --job, you can leave it out if the rubric has only one."
    )
    reference: Annotated[Reference, Flag("--with")] = Field(
        description="Compare the criterion's grader with a judge model, with Jev, or with people's feedback."
    )
    job: str | None = Field(
        None, description="Use only this suite's runs. With feedback, also report the suite's corrected score."
    )
    limit: Newest | None = Field(
        None, description="Use only this many runs, newest first. The default is 200, or all of a job's marked runs."
    )

    def perform(self, client: Client) -> Job:
        machine, criterion, job = self._of_job(client, self.job) if self.job else self._of_machine(client)
        if machine.is_inspect_task and criterion not in machine.criteria:
            machine = _with_task_score(machine, criterion, self.reference)
        if criterion not in machine.criteria:
            known = ", ".join(machine.criteria)
            raise NotFound(f"{machine.name} has no criterion {excerpt(criterion)!r}, only: {known}.")
        project, marked = client.workspace.project, self.reference == "feedback"
        limit = self.limit or (MAX_TRIALS_PER_JOB if job and marked else _USUAL_OPINIONS)
        done = client.service.grading.done(project, machine.name, machine.snapshot, marked, limit, criterion, job)
        if done.left_out:
            left_out = f"Leaving out {plural(done.left_out, 'run')} graded by another rubric."
            client.notify(Caution(f"{left_out} To take them in: machine grade {machine.name}"))
        if job and not done.runs:
            remedy = f" and marked good or bad. Draw some: machine labels sample {job} --out FILE" if marked else "."
            raise MachineError(f"Job {job} has no runs with an answer that are graded on {criterion}{remedy}")
        if not done.runs:
            remedy = _HOW_TO_MARK if marked else f"Make some: machine suite {machine.name}"
            which = f"graded on {criterion} by the present rubric" + " and marked good or bad" * marked
            raise MachineError(f"{machine.name} has no runs {which}, echo's aside. {remedy}")
        spec = AgreeSpec(machine=machine, criterion=criterion, reference=self.reference, runs=done.runs, suite=job)
        return client.submit(spec, self)

    def _of_machine(self, client: Client) -> tuple[Manifest, str, None]:
        if not (self.name and self.criterion):
            raise MachineError("Name a machine and a criterion, or give --job JOB.")
        return client.upload(client.workspace.load(self.name)), self.criterion, None

    def _of_job(self, client: Client, job: str) -> tuple[Manifest, str, str]:
        """The job names its machine, so a lone argument may be the criterion."""
        rubric, name, criterion = client.service.labels.rubric(job), self.name, self.criterion
        own = rubric.machine.name
        if criterion is None and (name in rubric.criteria or name not in (own, *client.workspace.names())):
            name, criterion = None, name
        if name and name != own and client.workspace.resolve(name) != own:
            raise MachineError(f"Job {rubric.job} is of {own}, not of {name}. Leave the name out.")
        return rubric.machine, rubric.chosen(criterion), rubric.job


def _with_task_score(machine: Manifest, name: str, reference: Reference) -> Manifest:
    """An Inspect task's criteria are known only from its runs."""
    if reference != "feedback":
        raise MachineError("An Inspect task's scorer has no description to give another grader. Use --with feedback.")
    score = CriterionSummary(description=name, weight=1, grader=GraderSummary(kind="inspect"), added_by=machine.name)
    return machine.model_copy(update={"criteria": {**machine.criteria, name: score}})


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
