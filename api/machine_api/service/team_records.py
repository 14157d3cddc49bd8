"""These further types of the store's serve to look after a team. A command that runs a job needs none of them."""

from machine_workers.store.ledger.spending import HOUR, Dimension, Heading, LedgerEntry, Spending, Tally
from machine_workers.store.scheduling.pruning import Pruned
from machine_workers.store.team.channels import TOPICS
from machine_workers.store.team.schedules import Schedule, ScheduledSuite

__all__ = [
    "HOUR",
    "TOPICS",
    "Dimension",
    "Heading",
    "LedgerEntry",
    "Pruned",
    "Schedule",
    "ScheduledSuite",
    "Spending",
    "Tally",
]
