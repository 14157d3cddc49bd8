"""These operations compare stored suites, and slice one. None of them calls a model."""

import hashlib
from collections import Counter

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import Jobs
from machine_core.cases.reading import column_of
from machine_core.jobs.diff import Diff, SuiteOutcome, diff
from machine_core.jobs.matrix import MAX_CELLS, MatrixReport, MatrixSpec
from machine_core.jobs.report import Report, require_scaled
from machine_core.jobs.slices import Slices
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.jobs.tally import joined, rescored
from machine_core.models.options import ModelOptions
from machine_core.records.errors import MachineError
from machine_core.records.text import plural
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import failures, labels, regrading, scores, sides
from machine_workers.store.runs.failures import ErrorGroup
from machine_workers.store.runs.sides import Side
from machine_workers.store.scheduling import jobs, progress, reports, results
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.versions import snapshots, versions

_SUMMED = ("planned", "finished", "errors", "in_flight", "spent", "seconds_worked")


class Experiments(Resource):
    @endpoint("GET", "/matrices/{job}", "viewer")
    def matrix(self, job: str) -> MatrixReport:
        """Give a matrix's table with each cell's job. An unfinished one gives it so far."""
        info = self._info(job)
        if not isinstance(info.spec, MatrixSpec):
            raise MachineError(f"Job {info.id} is a {info.spec.kind}, not a matrix.")
        cells = {cell.key or "": cell.job for cell in Jobs(self.target).find(parent=info.id, limit=MAX_CELLS).items}
        return info.spec.tabulate({key: self.over_waves([cell]) for key, cell in cells.items()}, cells)

    @endpoint("GET", "/jobs/{job}/sides", "viewer")
    def sides(self, job: str) -> list[Side]:
        """Give both sides of a comparison, or the side that a wave belongs to. Any other job has none."""
        with self.backend.database.read() as tx:
            return sides.find(tx, progress.find_row(tx, job).id)

    def report(self, *suites: str) -> Report:
        """Give the report of a suite, or of a side's waves together. An unfinished one has its report so far."""
        return joined([Jobs(self.target).result(suite).parsed() for suite in suites])

    def gate_of(self, candidate: str) -> str:
        """A candidate has the id of the step that entered it, whose parent is its gate."""
        return Jobs(self.target).get(candidate).parent or ""

    def whole_job(self, job: Job) -> Job:
        """A wave stands for its whole side, so it is given that side's name, its counts and its latest status."""
        side = next((side for side in self.sides(job.job) if job.job in side.waves), None) if job.parent else None
        if not (side and side.waves[1:]):
            return job
        waves = list(map(Jobs(self.target).get, side.waves))
        sums = {name: sum(getattr(wave, name) or 0 for wave in waves) for name in _SUMMED}
        saved = dict(sum((Counter(wave.saved) for wave in waves), Counter()))
        return waves[-1].model_copy(update={**sums, "saved": saved, "job": job.job, "key": side.name, "score": None})

    @endpoint("GET", "/jobs/{job}/report", "viewer")
    def whole_report(self, job: str, own: bool = False, paged: bool = False) -> Report:
        """Give a suite's report as people should read it: over all the waves of its side, and by its newest grading.

        With `own`, the scores are those that the suite gave. `paged` is as for a job's result, unless the
        report had to be put together.
        """
        waves = self._suite(job)[2]
        report = self.over_waves(waves, own=own, paged=paged)
        if waves[1:] and not (report.regraded and report.regraded.is_shown):
            report = reports.with_failures(self.backend.database, report, waves)
        return report

    def over_waves(self, waves: list[str], *, own: bool = False, paged: bool = False) -> Report:
        """This is `whole_report` without the causes of several waves, which take time to find."""
        with self.backend.database.read() as tx:
            regraded = regrading.find(tx, waves)
        report = self.report(*waves) if waves[1:] or regraded else Jobs(self.target).result(waves[0], paged).parsed()
        if not regraded:
            return report
        if own or not regraded.is_shown:
            return report.model_copy(update={"regraded": regraded.model_copy(update={"is_shown": False})})
        first_mean = report.mean
        with self.backend.database.read() as tx:
            report = rescored(report, regrading.summaries(tx, waves))
            grading = results.job_info(tx, regraded.job)
        judges = list(dict.fromkeys(route.name for route in grading.spec.routes(grading.routing)))
        regraded = regraded.model_copy(update={"first_mean": None if first_mean == report.mean else first_mean})
        return report.model_copy(update={"regraded": regraded, "judges": judges or report.judges})

    @endpoint("GET", "/jobs/{job}/errors", "viewer")
    def errors(self, job: str) -> list[ErrorGroup]:
        """Group the errors of a job, and of the jobs below it, by their causes."""
        with self.backend.database.read() as tx:
            return failures.errors_below(tx, sides.suites(tx, progress.find_row(tx, job).id))

    @endpoint("GET", "/diffs/{before}/{after}", "viewer")
    def diff(self, before: str, after: str) -> Diff:
        """Give two suites, paired by their cases' ids."""
        return diff(self.outcome(before), self.outcome(after))

    @endpoint("GET", "/jobs/{job}/outcome", "viewer")
    def outcome(self, job: str) -> SuiteOutcome:
        """Give a suite's newest scores by case, what it was run with, and people's labels."""
        info, spec, waves = self._suite(job)
        report = self.over_waves(waves)
        require_scaled(f"Job {info.id}", report.unscaled)
        spec = self._as_graded(spec, report)
        with self.backend.database.read() as tx:
            known = {"samples": labels.of_suite(tx, info.id), "names": _names(tx, info, spec)}
        outcome = SuiteOutcome.of(report.cases, info.id, _setup(info, spec, report), info.id)
        return outcome.model_copy(update=known | {"regraded": report.regraded})

    @endpoint("GET", "/jobs/{job}/setup", "viewer")
    def setup(self, job: str) -> dict[str, str]:
        """Give what a suite was run with."""
        info, spec, waves = self._suite(job)
        report = self.over_waves(waves, paged=True)
        return _setup(info, self._as_graded(spec, report), report)

    @endpoint("GET", "/jobs/{job}/slices", "viewer")
    def slices(self, job: str, by: str) -> Slices:
        """Give a suite's figures for each value of one of its cases' columns."""
        info, spec, waves = self._suite(job)
        with self.backend.database.read() as tx:
            cases = snapshots.get_cases(tx, spec.cases.hash)
            regraded, is_done = regrading.find(tx, waves), progress.find_row(tx, waves[-1]).status == "done"
            # The runs' rows have their newest scores, and are quicker to add up than a report that is not stored.
            is_by_rows = regraded.is_shown if regraded else not is_done
            so_far = [case for wave in waves for case in scores.cases_so_far(tx, wave)] if is_by_rows else []
            unscaled = [name for wave in waves for name in scores.unscaled(tx, wave)] if is_by_rows else []
        report = None if is_by_rows else self.report(*waves)
        require_scaled(f"Job {info.id}", report.unscaled if report else unscaled)
        values = dict(zip((case.id for case in cases), column_of(cases, by), strict=True))
        sliced = Slices.of(by, values, report.case_figures() if report else so_far)
        return sliced.model_copy(update={"regraded": regraded})

    @endpoint("GET", "/jobs/{job}/options", "member")
    def options(self, job: str) -> ModelOptions:
        """Give the options that a suite's judges were chosen by."""
        return self._suite(job)[0].routing.as_options()

    def _as_graded(self, spec: SuiteSpec, report: Report) -> SuiteSpec:
        if not (report.regraded and report.regraded.is_shown):
            return spec
        return spec.model_copy(update={"rubric": self._info(report.regraded.job).spec.manifests[0]})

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


def _names(tx: Transaction, info: JobInfo, spec: SuiteSpec) -> dict[str, str]:
    """Name the settings that `_setup` hashes. A matrix knows the file that gave each cell its instructions."""
    row, machine, file = jobs.get(tx, info.id), spec.machine, None
    if row.parent and isinstance(matrix := jobs.spec_of(tx, row.parent), MatrixSpec):
        machine, file = matrix.machine, next(cell.instructions for cell in matrix.cells if cell.key == row.key)
    version = versions.label(tx, info.project, machine) or "an unversioned machine"
    return {
        "snapshot": f"those of {version}",
        "instructions": file or f"those of {version}",
        "tools": ", ".join(tool.name for tool in spec.machine.tools) or "none",
        "rubric": ", ".join(spec.graded_by.criteria),
        "cases": plural(spec.cases.size, "case") + (f" from {spec.location.file}" if spec.location.file else ""),
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
