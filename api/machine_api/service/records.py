"""The service gives and takes these types of the store's. Its callers import them from here."""

from machine_workers.store.database.lookup import Cursor, every
from machine_workers.store.database.states import JobStatus
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Balance, Period
from machine_workers.store.runs.marks import Cleared, Reason
from machine_workers.store.runs.reviews import CriterionVerdict
from machine_workers.store.runs.runs import Feedback, Mark, RunDetail
from machine_workers.store.runs.scores import Measurement
from machine_workers.store.runs.search import Outcome
from machine_workers.store.runs.sides import COMPARISONS, Side
from machine_workers.store.scheduling.batch_progress import batches_in_words
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.scheduling.workers import About
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import COOKIE_SECONDS, OWNER, Member, Role
from machine_workers.store.team.rate_limits import RateLimit
from machine_workers.store.versions.versions import Version, VersionEntry

__all__ = [
    "COMPARISONS",
    "COOKIE_SECONDS",
    "OWNER",
    "About",
    "Balance",
    "Cleared",
    "CriterionVerdict",
    "Cursor",
    "Event",
    "Feedback",
    "Job",
    "JobStatus",
    "Mark",
    "Measurement",
    "Member",
    "Outcome",
    "Period",
    "RateLimit",
    "Reason",
    "Role",
    "RunDetail",
    "Side",
    "Version",
    "VersionEntry",
    "accounts",
    "batches_in_words",
    "every",
]
