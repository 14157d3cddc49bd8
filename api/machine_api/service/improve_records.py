"""These types of the store's stand apart from the others, since they import the ways to improve."""

from machine_workers.store.improve.archive import WantedProposal
from machine_workers.store.improve.candidates import Candidate
from machine_workers.store.improve.history import VersionHistory

__all__ = ["Candidate", "VersionHistory", "WantedProposal"]
