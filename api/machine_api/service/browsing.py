"""The dashboard reads these beyond the endpoints. None is served over HTTP, and only signing out writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from machine_api.service.backend import Backend
from machine_api.service.labels import sample_of
from machine_core.definition.manifest import Manifest
from machine_core.jobs.suite import SuiteSpec
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import archive, finetunes
from machine_workers.store.ledger import accounts, spending
from machine_workers.store.runs import draws, reviews, runs, scores, text_search
from machine_workers.store.scheduling import jobs, progress, queues, sessions
from machine_workers.store.team import events, members
from machine_workers.store.versions import snapshots, versions

_CASES_SAMPLED = 200


class Browsing:
    """These queries share one transaction, so that the figures on a page agree with each other."""

    def __init__(self, tx: Transaction) -> None:
        self.version_history = partial(versions.history, tx)
        self.recent_scores = partial(scores.recent, tx)
        self.reports = partial(scores.reports, tx)
        self.score_so_far = partial(scores.so_far, tx)
        self.job_row = partial(progress.find_row, tx)
        self.latest_events = partial(events.latest, tx)
        self.latest_event_id = partial(events.latest_id, tx)
        self.trial_grid = partial(progress.grid, tx)
        self.ancestors = partial(progress.ancestors, tx)
        self.waves = partial(progress.waves, tx)
        self.candidates_of = partial(progress.candidates_of, tx)
        self.job_counts = partial(queues.job_counts, tx)
        self.is_session = partial(sessions.exists, tx)
        self.finetunes = partial(finetunes.find_trainings, tx)
        self.finetune = partial(finetunes.get_training, tx)
        self.match_in_run = partial(text_search.match_in, tx)
        self.archives = partial(archive.archives, tx)
        self.revisions = partial(archive.find, tx)
        self.cookie_holder = partial(members.cookie_holder, tx)
        self.issue_cookie = partial(members.issue_cookie, tx)
        self.token_holder = partial(members.authenticate, tx)
        self.find_jobs = partial(progress.find, tx)
        self.done_with_errors = partial(progress.done_with_errors, tx)
        self.job_or_session = partial(sessions.job_or_session, tx)
        self.job_sums = partial(spending.of_job, tx)
        self.ledger_entries = partial(spending.entries, tx)
        self.start_of_run = partial(events.start_of, tx)
        self.run_detail = partial(runs.detail, tx)
        self.review_queue = partial(reviews.queue, tx)
        self._tx = tx

    def sample_queue(self, job: str, member: str, criterion: str, before: int | None) -> reviews.Queue:
        return draws.queue(self._tx, sample_of(self._tx, job, criterion), member, before)

    def manifests_of(self, job: str) -> list[Manifest]:
        return jobs.spec_of(self._tx, job).manifests

    def criteria_of(self, project: str, live: Manifest) -> list[str]:
        """List the live version's criteria, and any that only the machine's latest graded run has."""
        latest = runs.find(self._tx, runs.RunFilter(project=project, machine=live.name, status="graded"), None, 1)
        return list(dict.fromkeys([*live.criteria, *(name for run in latest.items for name in run.scores)]))

    def columns_of(self, job: str) -> list[str]:
        """List the metadata columns of a suite's first cases."""
        spec = jobs.spec_of(self._tx, job)
        if not isinstance(spec, SuiteSpec) or spec.kind == "run":  # a single run's case is pruned with it
            return []
        cases = snapshots.cases_at(self._tx, spec.cases.hash, range(min(spec.cases.size, _CASES_SAMPLED)))
        return list({name: None for case in cases for name in case.metadata})

    def has_machine(self, project: str, machine: str) -> bool:
        """This is false for one that only ever ran as a draft, as a helper of a search, or somewhere else."""
        return bool(machine and versions.history(self._tx, project, machine))

    def accounts_of(self, member: str) -> dict[str, accounts.Account]:
        return accounts.load(self._tx, accounts.scopes_above(member, ""))


@contextmanager
def browse(backend: Backend) -> Iterator[Browsing]:
    with backend.database.read() as tx:
        yield Browsing(tx)


def sign_out(backend: Backend, cookie: str) -> None:
    with backend.database.write() as tx:
        members.sign_out(tx, cookie)
