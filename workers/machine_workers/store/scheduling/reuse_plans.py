"""This matches a new job's trials with an earlier job's runs. No run's score has any part in that."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial

from sqlalchemy import func, select

from machine_core.jobs.report import RunSummary
from machine_core.jobs.reuse import KnownCase, RoutedSuite, differing, differs, obstacles, pair_cases
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Routing
from machine_core.records.errors import Conflict, MachineError
from machine_core.records.savings import ReusePlan
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, runs
from machine_workers.store.runs import sides
from machine_workers.store.runs.copies import IS_WHOLE, MatchedRuns, Reusable
from machine_workers.store.runs.runs import whole
from machine_workers.store.scheduling import progress, results
from machine_workers.store.scheduling.jobs import JOB_ROWS
from machine_workers.store.versions import snapshots

# The suites of any other kind of job were run, or stopped, for their scores.
_KINDS = ("suite", "family", "matrix")
_JOBS_FOR_A_HINT, _RUNS_FOR_A_HINT = 5, 50_000
_RUNS_AT_A_TIME = 2_000

Conditions = Callable[[RoutedSuite], Mapping[str, str]]


class Planner:
    """`conditions` gives those under which a suite would run, if the workers are on this computer."""

    def __init__(
        self,
        tx: Transaction,
        project: str,
        suites: Mapping[str, SuiteSpec],
        routing: Routing,
        conditions: Conditions | None,
        chosen_by: str | None = None,
    ) -> None:
        self._tx = tx
        self._project = project
        self._suites = {key: RoutedSuite(spec, routing) for key, spec in suites.items()}
        self._conditions = conditions and cache(lambda key: conditions(self._suites[key]))
        self._snapshot = cache(partial(snapshots.get_snapshot, tx))
        self._cases = cache(self._read_cases)
        self._scored_runs = self._originals_in(chosen_by) if chosen_by else set()

    def match(self, typed_id: str) -> MatchedRuns:
        job = progress.find_row(self._tx, typed_id)
        kind = progress.find_row(self._tx, job.root).kind
        if kind not in _KINDS:
            raise MachineError(f"--reuse takes a suite or a matrix, and job {job.id} belongs to a {kind}.")
        if job.project != self._project:
            raise MachineError(f"Job {job.id} belongs to the project {job.project}. Reuse one of this project's.")
        if not progress.get(self._tx, job.id).at_rest:
            raise Conflict(f"Job {job.id} is still running. Let it end, or pause it, before its runs are reused.")
        return self._match(job)

    def best_of_recent(self) -> ReusePlan | None:
        """Find which of the machine's last few jobs would save the most, by reading only so many runs."""
        if any(one.spec.cases.size > _RUNS_FOR_A_HINT for one in self._suites.values()):
            return None
        machines = {one.spec.machine.name for one in self._suites.values()}
        wanted = jobs.c.project == self._project, jobs.c.machine.in_(machines), jobs.c.kind.in_(_KINDS)
        at_rest = jobs.c.parent.is_(None), jobs.c.status != "running"
        recent = JOB_ROWS.where(*wanted, *at_rest).order_by(jobs.c.created_at.desc()).limit(_JOBS_FOR_A_HINT)
        best, runs_left = ReusePlan(job=""), _RUNS_FOR_A_HINT
        for job in self._tx.all(recent):
            size = self._tx.run(select(func.sum(jobs.c.planned)).where(jobs.c.root == job.id)).scalar_one()
            if size <= runs_left and not (best.saved and best.makes_no_call):
                runs_left -= size
                with suppress(MachineError):  # Its provider may be gone, which is no reason to stop this job.
                    best = max(best, self._match(job).plan, key=lambda plan: plan.saved)
        return best if best.saved else None

    def _match(self, job: AnyRow) -> MatchedRuns:
        """Each earlier suite serves one new suite at most, so that no run stands in two cells."""
        below = select(jobs.c.id).where(
            jobs.c.root == job.root, jobs.c.lineage.contains(job.id), jobs.c.kind == "suite"
        )
        infos = (results.job_info(self._tx, row.id) for row in self._tx.all(below.order_by(jobs.c.key)))
        earlier = {one.id: RoutedSuite(one.spec, one.routing) for one in infos if isinstance(one.spec, SuiteSpec)}
        matches, free = dict[str, MatchedRuns](), dict(earlier)
        for key, new in self._suites.items():
            name = new.spec.machine.name
            found = {
                id: obstacles(new, old, self._snapshot, partial(self._called_its_judge, id))
                for id, old in earlier.items()
                if old.spec.machine.name == name
            }
            if fit := next((id for id, reasons in found.items() if not reasons and id in free), None):
                matches[key] = self._take(job.id, key, free.pop(fit), fit)
                continue
            reasons = min(found.values(), key=len, default=[f"that job has no suite of {name}"])
            reason = reasons[0] if reasons else "another cell takes those runs"
            matches[key] = MatchedRuns(ReusePlan(job=job.id, not_reused={reason: new.spec.planned}))
        if "" in matches:
            return matches[""]
        plan = ReusePlan.of_suites(job.id, {key: match.plan for key, match in matches.items()})
        return MatchedRuns(plan, [run for match in matches.values() for run in match.runs])

    def _called_its_judge(self, suite: str) -> bool:
        judged = runs.c.job == suite, runs.c.summary.contains('"judges":[')
        return self._tx.first(select(runs.c.id).where(*judged).limit(1)) is not None

    def _take(self, job: str, key: str, old: RoutedSuite, suite: str) -> MatchedRuns:
        new, counts, reasons, chosen = self._suites[key], Counter[str](), Counter[str](), list[Reusable]()
        if reason := self._why_none(key, suite):
            return MatchedRuns(ReusePlan(job=job, not_reused={reason: new.spec.planned}))
        places = {earlier: place for place, earlier in self._pairs(new.spec, old.spec, suite).items()}
        has_same_judges = new.judges == old.judges and new.spec.graded_by.criteria == old.spec.graded_by.criteria
        for position, run in self._runs_of(suite):
            has_begun = run.stop_reason or run.usage.total or run.model_seconds
            if position not in places or run.trial > new.spec.trials or not has_begun:
                continue
            if (run.reused_from or run.id) in self._scored_runs:
                reasons["--failed-in chose the case for that run's score"] += 1
                continue
            chosen.append(Reusable(key, places[position], run.trial, run.id))
            counts["reused" if run.stop_reason else "unfinished"] += 1
            counts["saved"] += run.cost + run.judge_cost * has_same_judges
            is_judged = not new.judges or (has_same_judges and run.status == "graded")
            counts["to_judge"] += bool(run.stop_reason and not is_judged)
        paired = len(places) * new.spec.trials
        reasons["that job has no run of the trial"] = paired - len(chosen) - reasons.total()
        reasons["the case is new, or has been edited"] = new.spec.planned - paired
        names = json.loads(progress.find_row(self._tx, suite).unmapped_names or "{}")
        return MatchedRuns(ReusePlan(job=job, **counts, not_reused=+reasons, unmapped_names=names), chosen)

    def _why_none(self, key: str, suite: str) -> str | None:
        """Pruning spares the runs that people marked, so those that it left are no fair sample."""
        own = select(runs.c.id).where(runs.c.job == suite).limit(1)
        if self._tx.first(own.where(~IS_WHOLE)):
            return "that job has been pruned"
        if self._conditions and (row := self._tx.first(own)) and (run := whole(self._tx, row.id)):
            return next(map(differs, differing(self._conditions(key), run.conditions)), None)
        return None

    def _pairs(self, new: SuiteSpec, old: SuiteSpec, suite: str) -> dict[int, int]:
        """A correction may have reached only some runs of a case, and counts for them all."""
        if new.cases.hash == old.cases.hash:
            return {position: position for position in range(new.cases.size)}
        corrected = select(runs.c.case_set).where(runs.c.job == suite, runs.c.case_set != old.cases.hash).distinct()
        known = [*self._cases(old.cases.hash)]
        for row in self._tx.all(corrected):
            cases = enumerate(snapshots.each_case(self._tx, row.case_set))
            known += [KnownCase.of(*one) for one in cases if not one[1].is_task]  # A task's tests are part of its run.
        return pair_cases(self._cases(new.cases.hash), known)

    def _read_cases(self, hash: str) -> list[KnownCase]:
        return [KnownCase.of(*one) for one in enumerate(snapshots.each_case(self._tx, hash))]

    def _runs_of(self, suite: str) -> Iterator[tuple[int, RunSummary]]:
        own = select(*runs.c["number", "case_position", "summary"]).where(runs.c.job == suite).order_by(runs.c.number)
        after = -1
        while rows := self._tx.all(own.where(runs.c.number > after).limit(_RUNS_AT_A_TIME)):
            yield from ((row.case_position, RunSummary.model_validate_json(row.summary)) for row in rows)
            after = rows[-1].number

    def _originals_in(self, typed_id: str) -> set[str]:
        suites = sides.suites(self._tx, progress.find_row(self._tx, typed_id).id)
        originals = select(func.coalesce(runs.c.reused_from, runs.c.id)).where(runs.c.job.in_(suites))
        return set(self._tx.run(originals).scalars())
