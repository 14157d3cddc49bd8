"""These operations say why a suite's runs failed, and choose the runs for a model to read. None calls a model."""

import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.manifest import Manifest
from machine_core.jobs.explain.explanation import Explanation, SuiteRuns, chosen_cause
from machine_core.jobs.explain.question import Answers
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.preference import Preference
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.runs import failures, sides
from machine_workers.store.runs.failures import RunsOf
from machine_workers.store.scheduling import jobs, progress, results

_BY_A_MODEL = ("explain", "question")
_MOST_EXAMPLES = 50
_SECONDS_KEPT = 60  # Pruning may erase what an explanation quotes.


class RunsWanted(Record):
    jobs: list[str] = Field(min_length=1, max_length=2)
    cases: Annotated[int, Field(ge=1)] | None = Field(None, description="Only so many, drawn at random.")


class RunsToRead(Record):
    machine: Manifest = Field(description="The last suite's, with the rubric that graded it.")
    suites: list[SuiteRuns]


class Group(Record):
    cause: str
    machine: str
    runs: list[str]
    examples: list[str] = Field(description="Some of its runs that have not been pruned, each of another case.")
    is_held_out: bool = Field(description="Some runs of the suites in which the cause was found are.")


class Explanations(Resource):
    @endpoint("GET", "/jobs/{job}/explanation", "viewer")
    def explain(self, job: str, before: str | None = None) -> Explanation:
        """Group a suite's failed runs by what their records show. With `before`, compare it with that suite."""
        return self._free(*filter(None, (before, job))).without_members()

    @endpoint("GET", "/jobs/{job}/group", "viewer")
    def group(self, job: str, cause: str) -> Group:
        """Give the runs of one group: of a suite, or of a job in which a model read one."""
        with self.backend.database.read() as tx:
            row = progress.find_row(tx, job)
            found = results.stored_result(tx, row.id) if row.kind in _BY_A_MODEL else None
        if row.kind in _BY_A_MODEL and not found:
            raise MachineError(f"Job {row.id} has not ended, so it has no groups yet.")
        found = found if isinstance(found, Explanation | Answers) else self._free(row.id)
        cause = chosen_cause([group.cause for group in found.groups], cause)
        with self.backend.database.read() as tx:
            read = [found.suite, *([found.before.suite] if found.before else [])]
            is_held_out = any(failures.has_held_out(tx, _runs_of(tx, progress.find_row(tx, one))) for one in read)
            examples = failures.one_for_each_case(tx, runs := found.members[cause], _MOST_EXAMPLES)
        return Group(cause=cause, machine=row.machine, runs=runs, examples=examples, is_held_out=is_held_out)

    @endpoint("POST", "/runs-to-read", "member")
    def runs_to_read(self, wanted: RunsWanted) -> RunsToRead:
        """List the finished runs of one suite, or of two on the cases that they share."""
        with self.backend.database.read() as tx:
            rows = [progress.find_row(tx, job) for job in wanted.jobs]
            if running := next((row for row in rows if row.status == "running"), None):
                raise MachineError(f"Job {running.id} is still running. Let it end, or pause it, and then try again.")
            named = _distinct([_runs_of(tx, row) for row in rows])
            suites = _on_the_same_cases([failures.finished(tx, one)[0] for one in named], wanted.cases)
            chosen = [one.run for suite in suites for one in suite.trials]
            if pruned := failures.count_pruned(tx, chosen):
                raise MachineError(f"{pruned:,} of the runs have been pruned, so no model can read them.")
            if failures.has_single_runs(tx, chosen):  # Pruning must erase those whole, and a model's notes would stay.
                raise MachineError("A model reads only the runs of suites, and this job graded chats or single runs.")
            if case := failures.case_with_two_inputs(tx, chosen) if suites[1:] else None:
                raise MachineError(
                    f"The case {excerpt(case)!r} has another input in each suite, so its runs cannot be compared. "
                    "Run both suites on the same cases."
                )
            spec = jobs.spec_of(tx, rows[-1].id)
        assert isinstance(spec, SuiteSpec | GradeSpec)
        return RunsToRead(machine=spec.graded_by, suites=suites)

    @endpoint("GET", "/diffs/{before}/{after}/preference", "viewer")
    def preference(self, before: str, after: str) -> Preference | None:
        """Give what `diff --judge` last found for these two suites, if it has been run."""
        with self.backend.database.read() as tx:
            start = f'{{"before":"{progress.find_row(tx, before).id}","after":"{progress.find_row(tx, after).id}"'
            found = results.newest_starting(tx, "preference", start)
        return found if isinstance(found, Preference) else None

    def _free(self, *typed: str) -> Explanation:
        with self.backend.database.read() as tx:
            rows = [progress.find_row(tx, job) for job in typed]
            suites = _distinct([_runs_of(tx, row) for row in rows])
            waves = [jobs.get(tx, wave) for suite in suites for wave in suite.waves]
        state = *((one.revision, one.finished, one.errors) for one in waves), time.monotonic() // _SECONDS_KEPT
        return _explained(self.backend.database, suites, state)


@lru_cache(maxsize=2)
def _explained(database: Database, suites: tuple[RunsOf, ...], state: object) -> Explanation:
    """Each page of a group's runs asks again. The answer is kept until the jobs' `state` changes."""
    with database.read() as tx:
        return failures.explain(tx, suites)


def _runs_of(tx: Transaction, job: AnyRow) -> RunsOf:
    if job.kind not in ("suite", "grade", "rollouts"):
        raise progress.no_suite(job.id, job.kind)
    return RunsOf(job.id, tuple(sides.suites(tx, job.id)), is_grading=job.kind == "grade")


def _distinct(suites: Sequence[RunsOf]) -> tuple[RunsOf, ...]:
    if suites[1:] and (suites[0].waves == suites[1].waves or any(one.is_grading for one in suites)):
        raise MachineError("Name two different suites. A job of `machine grade` has no runs of its own to compare.")
    return tuple(suites)


def _on_the_same_cases(suites: list[SuiteRuns], most: int | None) -> list[SuiteRuns]:
    shared = set.intersection(*({one.case for one in suite.trials} for suite in suites))
    if not shared:
        raise MachineError(f"No case has a finished run in {' and in '.join(one.job for one in suites)}.")
    drawn = set(sorted(shared, key=lambda case: sha256(ascii((suites[0].job, case)).encode()).digest())[:most])
    return [suite.model_copy(update={"trials": [one for one in suite.trials if one.case in drawn]}) for suite in suites]
