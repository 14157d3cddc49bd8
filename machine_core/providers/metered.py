"""The one path to a model: wait for a turn, reserve, send, settle, and try again where that may help."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Protocol

from machine_core.errors import MachineError
from machine_core.interruptions import Defer, Interruption, PauseJob
from machine_core.money import MAX_AMOUNT, Nanos
from machine_core.providers import local
from machine_core.providers.chat_client import ChatClient
from machine_core.providers.echo import echo
from machine_core.providers.model import Delta, FaultKind, OnDelta, Prompt, ProviderFault
from machine_core.providers.routing import Route
from machine_core.providers.usage import Usage
from machine_core.providers.wire import Completion, Send, encode_request
from machine_core.running.stopwatch import Stopwatch
from machine_core.running.trajectory import AssistantMessage, ModelRequest

TRIES: dict[FaultKind, int] = {"busy": 10, "transient": 5, "unreachable": 5}
LONGEST_HELD_WAIT = 20.0
BYTES_PER_TOKEN = 4
SMALL_MODEL_TOKENS = 512  # past this the default local model is only repeating itself, for minutes

STOPPED = ProviderFault("rejected", "The reply was stopped.", may_be_billed=True)


class Meter(Protocol):
    """Whoever pays. Any method may raise an `Interruption`."""

    def reserve(self, route: Route, purpose: str, worst_case: Nanos | None) -> str:
        """Wait until the call's worst case (None if unpriced) is set aside, and return the reservation's id."""

    def settle(self, reservation: str, cost: Nanos, usage: Usage | None = None, *, estimated: bool = False) -> None: ...

    def wait(self, seconds: float) -> None: ...


class Throttle(Protocol):
    """Rate limits."""

    def turn(self, route: Route, tokens: int, wait: Callable[[float], None]) -> AbstractContextManager[None]:
        """Wait until a call of up to so many tokens may go, and count it as in flight meanwhile."""

    def count_tokens(self, route: Route, tokens: int) -> None:
        """Count what a call really used, before its turn ends."""

    def slow_down(self, route: Route, seconds: float) -> None: ...


@dataclass(frozen=True)
class MeteredModel:
    route: Route
    client: ChatClient
    meter: Meter
    throttle: Throttle
    first_backoff: float
    clock: Stopwatch
    on_request: Callable[[ModelRequest], None]  # hears of every request, answered or not

    def complete(self, prompt: Prompt, on_delta: OnDelta | None = None) -> AssistantMessage:
        """With `on_delta` the reply is streamed, and whatever `on_delta` raises stops it."""
        if self.route.model == local.DEFAULT_MODEL and self.route.provider == "local":
            prompt = prompt.model_copy(update={"max_output_tokens": min(prompt.max_output_tokens, SMALL_MODEL_TOKENS)})
        request = encode_request(self.route, prompt, stream=on_delta is not None)
        tries = count(1)
        while True:
            try:
                return self._try_once(prompt, request, on_delta)
            except ProviderFault as fault:
                self._back_off(fault, next(tries))
            if on_delta:
                on_delta(Delta(kind="restart"))

    def _back_off(self, fault: ProviderFault, tries: int) -> None:
        if tries >= TRIES.get(fault.kind, 1):
            if fault.kind in ("blocked", "unreachable"):
                raise PauseJob(str(fault)) from None
            raise fault
        backoff = min(self.first_backoff * 2 ** (tries - 1), LONGEST_HELD_WAIT) * random.uniform(0.5, 1)
        seconds = max(fault.retry_after or 0, backoff)
        if seconds > LONGEST_HELD_WAIT:
            raise Defer(str(fault), seconds) from None
        self.meter.wait(seconds)

    def _try_once(self, prompt: Prompt, request: bytes, on_delta: OnDelta | None) -> AssistantMessage:
        worst_case = self.route.worst_case(len(request), prompt.max_output_tokens)
        most_tokens = len(request) // BYTES_PER_TOKEN + prompt.max_output_tokens
        with self.throttle.turn(self.route, most_tokens, self.meter.wait), self._sender(prompt, request) as send:
            reservation = self.meter.reserve(self.route, prompt.purpose, worst_case)
            started = self.clock()
            try:
                completion = send(on_delta)
            except (ProviderFault, Interruption, KeyboardInterrupt) as end:
                fault = end if isinstance(end, ProviderFault) else STOPPED
                if fault.kind == "busy":  # told to all before this call's place goes to the next
                    self.throttle.slow_down(self.route, fault.retry_after or self.first_backoff)
                cost = (worst_case or 0) if fault.may_be_billed else 0
                failed = ModelRequest(
                    started=started, ended=self.clock(), cost=cost, estimated=cost > 0, error=str(fault)
                )
                self.on_request(failed)
                self.meter.settle(reservation, cost, estimated=failed.estimated)
                raise
            ended, usage = self.clock(), completion.usage
            self.throttle.count_tokens(self.route, usage.total if usage else most_tokens)

        real_cost = self._real_cost(completion)
        cost = (worst_case or 0) if real_cost is None else real_cost
        estimated = real_cost is None and cost > 0
        self.meter.settle(reservation, cost, usage, estimated=estimated)
        unpriced = real_cost is None and worst_case is None
        measured = ModelRequest(
            started=started, ended=ended, usage=usage, cost=cost, estimated=estimated, unpriced=unpriced
        )
        self.on_request(measured)
        return completion.message.model_copy(update={"request": measured})

    def _real_cost(self, completion: Completion) -> Nanos | None:
        if completion.reported_cost is not None and not self.route.is_free:
            return completion.reported_cost
        if self.route.price and completion.usage:
            return min(self.route.price.cost(completion.usage), MAX_AMOUNT)
        return None

    @contextmanager
    def _sender(self, prompt: Prompt, request: bytes) -> Iterator[Send]:
        if self.route.provider == "echo":
            yield partial(echo, prompt)
            return
        with ExitStack() as stack:
            url = self.route.url
            if self.route.provider == "local":
                try:
                    url = stack.enter_context(local.slot(self.route.model, self.meter.wait))
                except MachineError as error:
                    raise PauseJob(str(error)) from None
            yield self.client.prepare(self.route, url, request)
