"""Jobs, and the candidates that they make."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, Unpack

from machine_api.improve.specialize import write_child
from machine_api.sdk.options import Options, job_options
from machine_api.sdk.work import Work
from machine_api.service.records import Candidate, Event, Job, RunDetail, Version
from machine_api.workspace.regrading import corrected_sets
from machine_api.workspace.suite_files import as_columns, details, rows_of, suites_of
from machine_api.workspace.versions import Versioning
from machine_core.improve.specialize.job import Specialized
from machine_core.records.errors import MachineError, checked
from machine_core.records.extras import extra
from machine_core.records.limits import MAX_PAGE
from machine_core.stats.gate import Decision

Result = TypeVar("Result")

_POLL_SECONDS = 0.1


class Unfinished(MachineError):
    """A job came to rest paused, cancelled or failed."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"Job {job.job} {'failed' if job.status == 'failed' else f'is {job.status}'}. {job.reason}")
        self.job = job


class CandidateHandle:
    def __init__(self, work: Work, candidate: Candidate) -> None:
        self._work = work
        self._machine = candidate.machine
        self.id = candidate.id

    def status(self) -> Candidate:
        return self._work.client.service.versions.candidate(self.id)

    @property
    def report(self) -> Decision:
        """The gate's decision on the held-out cases."""
        candidate = self.status()
        if candidate.decision is None:
            raise MachineError(f"Candidate {self.id} is not fully measured. See: machine watch {candidate.job}")
        return candidate.decision

    def commit(self, *, force: bool = False, allow_undo: bool = False, message: str | None = None) -> Version:
        """Make it the live version, and write its files. The gate holds unless `force`, which is recorded."""
        with checked():
            versioning = Versioning(self._work.client, self._machine)
            return versioning.commit(self.id, force=force, allow_undo=allow_undo, message=message).version


class JobHandle(Generic[Result]):
    def __init__(self, work: Work, id: str, notices: Sequence[str] = ()) -> None:
        self._work = work
        self.id = id
        self.notices = list(notices)

    def status(self) -> Job:
        return self._work.client.service.jobs.get(self.id)

    def follow(self, on_progress: Callable[[Job], None]) -> Job:
        """Wait until it comes to rest, in whatever state, and tell each look at it."""
        return self._work.client.wait(self.id, on_progress)

    def wait(self) -> Result:
        """What it ended with. Raises `Unfinished` rather than pass off a part as the whole."""
        job = self._work.client.wait(self.id)
        self._work.jobs.discard(self.id)
        if job.status != "done":
            raise Unfinished(job)
        result = self.result()
        assert result is not None
        return result

    def result(self) -> Result | None:
        """Without waiting. For an unfinished suite, its report so far."""
        result: Result | None = self._work.client.service.jobs.result(self.id).parsed()
        return result

    def runs(self) -> Iterator[RunDetail]:
        """Without waiting: each run whole with its scorecards, of a suite or of the suites in a matrix."""
        service = self._work.client.service
        return (run for suite in suites_of(service, self.status()) for run in details(service, suite))

    def to_pandas(self) -> Any:
        """Wait until it comes to rest, and give a row for each run, as `machine results` writes them."""
        pandas, client = extra("pandas", "pandas"), self._work.client
        return pandas.DataFrame(as_columns(rows_of(client.service, suites_of(client.service, client.wait(self.id)))))

    def events(self) -> Iterator[Event]:
        """From the job's start until it comes to rest."""
        cursor = 0
        while True:
            was_at_rest = self.status().at_rest
            page = self._work.client.service.team.events(self.id, cursor, MAX_PAGE)
            yield from page.items
            cursor = page.items[-1].id if page.items else cursor
            if page.next is None:
                if was_at_rest:
                    return
                time.sleep(_POLL_SECONDS)

    def pause(self) -> Job:
        """Start no new work. It does not wait for the calls in flight."""
        return self._work.client.service.jobs.pause(self.id)

    def cancel(self) -> Job:
        """Make no new calls, and wait for those in flight, which are paid for."""
        client = self._work.client
        return client.wait(client.service.jobs.cancel(self.id).job)

    def resume(self, *, regrade: bool = False, **options: Unpack[Options]) -> "JobHandle[Result]":
        """Go on with what is unfinished, and retry what errored. A `budget` is the new total.

        `regrade` grades all of a suite's runs again, by the rubric in the working tree.
        """
        with checked():
            corrected = corrected_sets(self._work.client, self.id) if regrade else None
            self._work.client.resume(self.id, job_options(options), regrade=corrected)
        self._work.jobs.add(self.id)
        return self

    def candidate(self) -> CandidateHandle | None:
        """Wait, and give the candidate that it made, if it made one."""
        self.wait()
        found = self._work.client.service.versions.candidates(job=self.id, limit=1).items
        return CandidateHandle(self._work, found[0]) if found else None

    def write_child(self: "JobHandle[Specialized]") -> list[str]:
        """Wait for `specialize`, and write the child into the workspace. Gives the paths that changed."""
        result = self.wait()
        return write_child(self._work.client.workspace, self.status(), result)
