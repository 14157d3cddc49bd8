"""A provider's batch service takes many requests at once, and answers them within a day at a lower price."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from machine_core.models.provider import Completion
from machine_core.records.faults import ProviderFault

SENDING_SECONDS = 300  # No request to create a batch is begun or awaited later than this after `send` began.


@dataclass(frozen=True)
class BatchState:
    has_ended: bool
    answered: int = 0
    fault: ProviderFault | None = None  # The whole batch was turned down, at no cost. A full queue is `busy`.


@dataclass(frozen=True)
class BatchReply:
    """This is what became of one request, in the status and the body that a direct call would have got."""

    call: str
    status: int
    body: str


class Undecided(Exception):
    """The provider holds a batch that may be the one sought. Only its results, once it has ended, will tell."""


class ResultsGone(ProviderFault):
    """The batch ran and was billed, but its results have expired or were deleted."""

    def __init__(self, message: str) -> None:
        super().__init__("rejected", message)


class BatchService(Protocol):
    """It serves one route. Each method makes one try, and raises `ProviderFault` if that fails."""

    def send(self, name: str, requests: Iterable[tuple[str, bytes]]) -> str:
        """Create a batch of calls' ids and JSON bodies, and give its id. If a fault `may_be_billed`, it may exist."""

    def find(self, name: str, calls: Collection[str], since: float, others: Collection[str]) -> str | None:
        """Give the id of the batch if `send` created it after all, or raise `Undecided`. It is none of `others`."""

    def state(self, batch: str) -> BatchState: ...

    def replies(self, batch: str) -> Iterator[BatchReply]:
        """Stream those of a batch that has ended, in any order. A request that was never run may have none.

        It may raise `ResultsGone`, or a passing fault partway through. They can be read again from the start.
        """

    def cancel(self, batch: str) -> None:
        """It ends some time later, with replies for what had been run. One that has ended is left as it is."""

    def read(self, reply: BatchReply) -> Completion:
        """Raise the fault that a direct call would have met. An expired or a cancelled request's is a passing one."""
