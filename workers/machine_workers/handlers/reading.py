"""These handlers have a model read one stored run, and collect a job's readings."""

from machine_core.jobs.reading import Readings, ReadingSpec, RunReading
from machine_core.records.faults import ProviderFault
from machine_core.records.run import Stopwatch
from machine_workers.handlers.grade import stored_run
from machine_workers.runtime.attempt import Attempt, TaskFailed
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import results


def read(attempt: Attempt, spec: ReadingSpec) -> RunReading:
    run = stored_run(attempt)
    with attempt.host.database.read() as tx:
        other = runs.whole(tx, spec.beside[run.id]) if run.id in spec.beside else None
        graded = runs.scorecards_of(tx, run.id, spec.graded_in[run.id]) if run.id in spec.graded_in else []
    if run.id in spec.beside and other is None:
        raise TaskFailed("The other run's transcript has been pruned.")
    model = attempt.model(spec.reader(attempt.job.routing), Stopwatch(), lambda request: None)
    try:
        return spec.read(model, run, next(iter(graded), None), other)
    except ProviderFault as fault:
        raise TaskFailed(str(fault), is_rejection=not fault.is_passing) from None


def collect(attempt: Attempt, spec: ReadingSpec) -> Readings:
    readings = results.Outcomes(attempt.host.database, attempt.job.id, RunReading)
    return Readings(model=spec.reader(attempt.job.routing).name, readings=list(readings))
