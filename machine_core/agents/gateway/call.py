"""Each model call of an outside agent is made on a thread of its own, which also passes on the provider's stream."""

import json
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.gateway.wire import ServedFormat
from machine_core.models.prompt import Delta, Prompt, StreamingModel
from machine_core.records.messages import AssistantMessage, ModelRequest

_NOTICEABLE_SECONDS = 1.0


@dataclass(eq=False)
class AgentCall:
    ask: GatewayRequest
    format: ServedFormat | None  # A request for embeddings has none.
    prompt: Prompt
    digest: str
    is_step: bool
    is_mapped: bool
    part: str = ""  # An Inspect task says whether its "solver" or its "scorer" asks, or whether this is a "probe".
    reply: Future[AssistantMessage] = field(init=False)
    asked_again: GatewayRequest | None = None  # The client timed out and sent the same, which waits for this call.
    is_broken: bool = False  # The agent has part of a reply that was then begun again.
    _closing: list[str] = field(default_factory=list)
    _first_event_at: float | None = None
    _ended_at: float = 0

    @property
    def waiting(self) -> GatewayRequest:
        return self.asked_again or self.ask

    def make(self, model: StreamingModel) -> AssistantMessage:
        try:
            return model.complete(self.prompt, self._hear if self.ask.body.get("stream") else None)
        finally:
            self._ended_at = time.monotonic()

    def _hear(self, delta: Delta) -> None:
        """A stream is read to its end even if the agent hangs up, since only the end says what it cost."""
        if delta.kind == "restart":
            self._closing, self._first_event_at, self.is_broken = [], None, self.ask.has_begun
        elif delta.kind == "event" and self.format:
            self._first_event_at = self._first_event_at or time.monotonic()
            framed = self.format.framed(self.ask.body, event := json.loads(delta.text))
            # The end waits until the reply is recorded, or the agent's next request could overtake it.
            if self._closing or self.format.is_closing(event):
                self._closing.append(framed)
            elif not (self.is_broken or self.ask.was_abandoned):
                self.ask.send_events(framed)

    @property
    def rest_of_stream(self) -> str | None:
        """Give None unless the waiting request has had the provider's own stream so far."""
        if self.asked_again or not (self.format and self._closing):
            return None
        return "".join(self._closing) + self.format.end_of_stream

    def was_held_up(self, request: ModelRequest) -> bool:
        """Say whether the agent waited long enough for the model itself, and gave up only on our waits and retries."""
        if request.was_queued:
            return True
        needed = request.ended - request.started
        if self.ask.has_begun:  # It may have left the stream by choice, so a moment's delay is not enough.
            needed += _NOTICEABLE_SECONDS
        elif self._first_event_at:
            needed -= self._ended_at - self._first_event_at
        return needed < (self.ask.abandoned_at or self._ended_at) - self.ask.arrived_at
