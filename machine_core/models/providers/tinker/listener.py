"""The SDK's futures look the same whether Tinker is slow or gone. Only its HTTP exchanges tell the two apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

# These are the SDK's pools of connections. Its heartbeat's is left out, since that says nothing of any request.
_SUBMITTING = ("train", "sample")
_POLLING = ("retrieve_promise", "retrieve_futures")
_ASK_AGAIN = (408, 429)  # The work is pending, or Tinker is busy.


@dataclass
class Heard:
    """This is what has been heard of one request."""

    is_accepted: bool = False
    unanswered_since: float | None = None


# The SDK's tasks inherit it from the thread that makes a request.
_current: ContextVar[Heard] = ContextVar("heard")


class Listener:
    """It listens to one session's exchanges."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.withholds_results = False  # for want of payment
        self._clock = clock
        self._last_answer = clock()
        self._holder: Any = None

    def follow(self, heard: Heard, start: Callable[[], T]) -> T:
        """Make a request, in a thread that makes no other."""
        _current.set(heard)
        return start()

    def attach(self, holder: Any) -> None:
        """The SDK has no hook for this, but borrows a client from its holder for every exchange."""
        if holder is not None and self._holder is None:
            self._holder, holder.aclient = holder, partial(self._exchange, holder.aclient)

    def silent_since(self, heard: Heard) -> float:
        """A request with no open question waits on others: for its turn, or for a poll that covers them all."""
        return heard.unanswered_since or self._last_answer

    @contextmanager
    def _exchange(self, borrow: Callable[[Any], Any], pool: Any) -> Iterator[Any]:
        import tinker

        heard = _current.get(Heard())
        heard.unanswered_since = heard.unanswered_since or self._clock()
        try:
            with borrow(pool) as client:
                yield client
        except tinker.APIStatusError as error:
            if error.status_code in _ASK_AGAIN:
                self._note_answer(heard, pool.value)
            self.withholds_results |= error.status_code == 402 and pool.value in _POLLING
            raise
        heard.is_accepted |= pool.value in _SUBMITTING
        self._note_answer(heard, pool.value)

    def _note_answer(self, heard: Heard, pool: str) -> None:
        if pool in _SUBMITTING + _POLLING:
            self._last_answer, heard.unanswered_since = self._clock(), None
