"""The service gives and takes these types of the store's. Its callers import them from here."""

from machine_workers.store.database.lookup import Cursor, every
from machine_workers.store.database.states import JobStatus
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Balance, Period
from machine_workers.store.ledger.spending import HOUR, Dimension, Heading, LedgerEntry, Spending, Tally
from machine_workers.store.runs.marks import Cleared, Reason
from machine_workers.store.runs.reviews import CriterionVerdict
from machine_workers.store.runs.runs import Feedback, Mark, RunDetail
from machine_workers.store.runs.scores import Measurement
from machine_workers.store.runs.search import Outcome
from machine_workers.store.runs.sides import COMPARISONS, Side
from machine_workers.store.scheduling.batch_progress import batches_in_words
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.scheduling.pruning import Pruned
from machine_workers.store.scheduling.workers import About
from machine_workers.store.team.channels import TOPICS
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import COOKIE_SECONDS, OWNER, Member, Role
from machine_workers.store.team.rate_limits import RateLimit
from machine_workers.store.team.schedules import Schedule, ScheduledSuite
from machine_workers.store.versions.versions import Version, VersionEntry

__all__ = [
    "COMPARISONS",
    "COOKIE_SECONDS",
    "HOUR",
    "OWNER",
    "TOPICS",
    "About",
    "Balance",
    "Cleared",
    "CriterionVerdict",
    "Cursor",
    "Dimension",
    "Event",
    "Feedback",
    "Heading",
    "Job",
    "JobStatus",
    "LedgerEntry",
    "Mark",
    "Measurement",
    "Member",
    "Outcome",
    "Period",
    "Pruned",
    "RateLimit",
    "Reason",
    "Role",
    "RunDetail",
    "Schedule",
    "ScheduledSuite",
    "Side",
    "Spending",
    "Tally",
    "Version",
    "VersionEntry",
    "accounts",
    "batches_in_words",
    "every",
]
