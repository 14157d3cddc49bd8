"""A LoRA stays open between two steps of reinforcement learning, so that the next need not load its state."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from machine_core.improve.train.lora import Lora

_IDLE_SECONDS = 3600  # by then the job has paused, or gone on with another worker


class OpenLoras:
    """Each is known by the path of the state that it last saved, so that none is taken at the wrong step."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Lora, threading.Timer]] = {}

    def put(self, state: str, lora: "Lora") -> None:
        expiry = threading.Timer(_IDLE_SECONDS, self._close, [state])
        expiry.daemon = True
        self._waiting[state] = lora, expiry
        expiry.start()

    def take(self, state: str) -> "Lora | None":
        if not (found := self._waiting.pop(state, None)):
            return None
        found[1].cancel()
        return found[0]

    def _close(self, state: str) -> None:
        if lora := self.take(state):
            lora.session.close()

    def close(self) -> None:
        for state in list(self._waiting):
            self._close(state)
