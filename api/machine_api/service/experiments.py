"""These operations compare stored suites, and slice one. None of them calls a model."""

import hashlib

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import Jobs
from machine_core.cases.reading import column_of
from machine_core.jobs.diff import Diff, SuiteOutcome, diff
from machine_core.jobs.failures import Failures
from machine_core.jobs.matrix import MAX_CELLS, MatrixReport, MatrixSpec
from machine_core.jobs.report import Report, Slices, require_scaled
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.jobs.tally import joined
from machine_core.models.routing import ModelOptions
from machine_core.records.errors import MachineError
from machine_workers.store.runs import labels, scores, sides
from machine_workers.store.runs.sides import Side
from machine_workers.store.scheduling import progress, reports, results
from machine_workers.store.versions import snapshots


class Experiments(Resource):
    @endpoint("GET", "/matrices/{job}", "viewer")
    def matrix(self, job: str) -> MatrixReport:
        """Give a matrix's table with each cell's job. An unfinished one gives it so far."""
        info = self._info(job)
        if not isinstance(info.spec, MatrixSpec):
            raise MachineError(f"Job {info.id} is a {info.spec.kind}, not a matrix.")
        cells = {cell.key or "": cell.job for cell in Jobs(self.target).find(parent=info.id, limit=MAX_CELLS).items}
        return info.spec.tabulate({key: self.report(cell) for key, cell in cells.items()}, cells)

    @endpoint("GET", "/jobs/{job}/sides", "viewer")
    def sides(self, job: str) -> list[Side]:
        """Give both sides of a comparison, or the side that a wave belongs to. Any other job has none."""
        with self.backend.database.read() as tx:
            return sides.find(tx, progress.find_row(tx, job).id)

    def report(self, *suites: str) -> Report:
        """Give the report of a suite, or of a side's waves together. An unfinished one has its report so far."""
        return joined([Jobs(self.target).result(suite).parsed() for suite in suites])

    @endpoint("GET", "/jobs/{job}/failures", "viewer")
    def failures(self, job: str) -> Failures | None:
        """Give the largest groups of failed runs over all the waves of a comparison's side."""
        waves = self._suite(job)[2]
        return reports.with_failures(self.backend.database, self.report(*waves), waves).failures

    @endpoint("GET", "/diffs/{before}/{after}", "viewer")
    def diff(self, before: str, after: str) -> Diff:
        """Give two suites, paired by their cases' ids."""
        return diff(self.outcome(before), self.outcome(after))

    @endpoint("GET", "/jobs/{job}/outcome", "viewer")
    def outcome(self, job: str) -> SuiteOutcome:
        """Give a suite's scores by case, what it was run with, and people's labels."""
        info, spec, waves = self._suite(job)
        report = self.report(*waves)
        require_scaled(f"Job {info.id}", report.unscaled)
        with self.backend.database.read() as tx:
            samples = labels.of_suite(tx, info.id)
        outcome = SuiteOutcome.of(report.cases, info.id, _setup(info, spec, report), info.id)
        return outcome.model_copy(update={"samples": samples})

    @endpoint("GET", "/jobs/{job}/setup", "viewer")
    def setup(self, job: str) -> dict[str, str]:
        """Give what a suite was run with."""
        info, spec, waves = self._suite(job)
        return _setup(info, spec, self.report(*waves))

    @endpoint("GET", "/jobs/{job}/slices", "viewer")
    def slices(self, job: str, by: str) -> Slices:
        """Give a suite's figures for each value of one of its cases' columns."""
        info, spec, waves = self._suite(job)
        with self.backend.database.read() as tx:
            cases = snapshots.get_cases(tx, spec.cases.hash)
            is_done = progress.find_row(tx, waves[-1]).status == "done"
            so_far = [] if is_done else [case for wave in waves for case in scores.cases_so_far(tx, wave)]
            unscaled = [] if is_done else [name for wave in waves for name in scores.unscaled(tx, wave)]
        report = self.report(*waves) if is_done else None
        require_scaled(f"Job {info.id}", report.unscaled if report else unscaled)
        values = dict(zip((case.id for case in cases), column_of(cases, by), strict=True))
        return Slices.of(by, values, report.case_figures() if report else so_far)

    @endpoint("GET", "/jobs/{job}/options", "member")
    def options(self, job: str) -> ModelOptions:
        """Give the options that a suite's judges were chosen by."""
        return self._suite(job)[0].routing.as_options()

    def _info(self, job: str) -> JobInfo:
        with self.backend.database.read() as tx:
            return results.job_info(tx, progress.find_row(tx, job).id)

    def _suite(self, job: str) -> tuple[JobInfo, SuiteSpec, list[str]]:
        """A wave stands for its whole side, so this also gives the suites that make it up."""
        info = self._info(job)
        if not isinstance(info.spec, SuiteSpec):
            raise progress.no_suite(info.id, info.spec.kind)
        if side := next(iter(self.sides(info.id)), None):
            return info, info.spec.model_copy(update={"cases": side.cases}), side.waves
        return info, info.spec, [info.id]


def _setup(info: JobInfo, spec: SuiteSpec, report: Report) -> dict[str, str]:
    route = spec.agent_route(info.routing)
    setup = {
        "machine": spec.machine.name,
        "snapshot": spec.machine.snapshot[:12],
        "instructions": _digest(spec.machine.instructions),
        "tools": _digest(spec.machine.model_dump_json(include={"tools"})),
        "rubric": _digest(spec.graded_by.model_dump_json(include={"criteria"})),
        "cases": spec.cases.hash[:12],
        "trials": spec.trials,
        "judges": ", ".join(report.judges),
        **route.model_dump(exclude={"price", "sent_by"}),
        "model": route.name,
        **{f"model {name}": mapped.name for name, mapped in route.mapped.items()},
        **{f"package {name}": version for name, version in spec.packages.items()},
    }
    return {name: str(value) for name, value in setup.items() if isinstance(value, str | int | float) and value != ""}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
