"""When a round has ended, a job's own task first takes a look. It goes on to its result only if that gives None."""

from machine_core.jobs.matrix import MatrixSpec
from machine_core.jobs.rounds import NextRound, in_a_race, towards_precision
from machine_core.jobs.suite import SuiteSpec
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.scheduling import rounds


def at_suite(attempt: Attempt, spec: SuiteSpec) -> NextRound | None:
    if not spec.precision:
        return None
    scores = rounds.scores_of(attempt.host.database, attempt.job.id, spec.fan_out)
    if scores.runs == spec.planned:
        return None
    return towards_precision(attempt.job.id, scores, spec.precision, spec.cases.size, spec.planned)


def at_race(attempt: Attempt, spec: MatrixSpec) -> NextRound | None:
    database, suite = attempt.host.database, spec.cells[0].suite
    with database.read() as tx:
        jobs = {cell.key: cell.id for cell in rounds.waiting_cells(tx, attempt.job.id)}
    left = {key: rounds.scores_of(database, job, suite.fan_out) for key, job in jobs.items()}
    return in_a_race(left, jobs, len(spec.cells), suite.planned) if left else None
