"""What the dashboard reads beyond the endpoints. None of it writes, and none is served over HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from machine_api.service.backend import Backend
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import archive, finetunes, rl_runs
from machine_workers.store.ledger import accounts
from machine_workers.store.runs import scores, search
from machine_workers.store.scheduling import grid, progress, sessions, stages
from machine_workers.store.team import events, feed, login_cookies, members
from machine_workers.store.versions import versions


class Browsing:
    """Queries that share one transaction, so that the figures on a page agree with each other."""

    def __init__(self, tx: Transaction) -> None:
        self.version_history = partial(versions.history, tx)
        self.recent_scores = partial(scores.recent, tx)
        self.machine_scores = partial(scores.of_machine, tx)
        self.reports = partial(scores.reports, tx)
        self.score_so_far = partial(scores.so_far, tx)
        self.job_row = partial(progress.find_row, tx)
        self.latest_events = partial(feed.latest, tx)
        self.latest_event_id = partial(events.latest_id, tx)
        self.trial_grid = partial(grid.grid, tx)
        self.error_causes = partial(grid.error_causes, tx)
        self.ancestors = partial(stages.ancestors, tx)
        self.waves = partial(stages.waves, tx)
        self.candidates_of = partial(stages.candidates_of, tx)
        self.sides_of = partial(stages.sides_of, tx)
        self.unfinished_counts = partial(stages.unfinished_counts, tx)
        self.is_session = partial(sessions.exists, tx)
        self.finetunes = partial(finetunes.find, tx)
        self.finetune = partial(finetunes.get, tx)
        self.rl_run = partial(rl_runs.get, tx)
        self.search_runs = partial(search.find, tx)
        self.marks = partial(search.marks, tx)
        self.archives = partial(archive.archives, tx)
        self.revisions = partial(archive.find, tx)
        self.cookie_holder = partial(login_cookies.holder, tx)
        self.issue_cookie = partial(login_cookies.issue, tx)
        self.token_holder = partial(members.authenticate, tx)
        self._tx = tx

    def accounts_of(self, member: str) -> dict[str, accounts.Account]:
        return accounts.load(self._tx, accounts.scopes_above(member, ""))


@contextmanager
def browse(backend: Backend) -> Iterator[Browsing]:
    with backend.database.read() as tx:
        yield Browsing(tx)
