"""Every call to a model takes this path: it waits its turn, reserves, is sent, settles, and may be tried again."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

from machine_core.models import flex
from machine_core.models.bodies import Body, most_prompt_tokens
from machine_core.models.charging import Charging, most_premiums
from machine_core.models.health import ContextWindow, DoesNotFit, Health
from machine_core.models.history import History
from machine_core.models.prompt import Delta, OnDelta, Prompt, deltas_of
from machine_core.models.provider import Completion, Provider, ProviderRequest, Send
from machine_core.models.route import Route
from machine_core.models.settings import refused_setting, settings_to_try
from machine_core.models.written import WrittenRequest
from machine_core.records.faults import Defer, Interruption, Outage, PauseJob, ProviderFault
from machine_core.records.messages import AssistantMessage, ModelRequest, without_blank_instructions
from machine_core.records.money import Nanos
from machine_core.records.run import Stopwatch
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

TRIES, TRIES_WHEN_BUSY = 5, 10
LONGEST_HELD_WAIT = 20.0
BYTES_PER_TOKEN = 4

STOPPED = ProviderFault("rejected", "The reply was stopped.", may_be_billed=True)


class Meter(Protocol):
    """The meter stands for whoever pays. Any method may raise an `Interruption`."""

    def reserve(self, route: Route, purpose: str, worst_case: Nanos | None, tokens: int | None = None) -> str:
        """Wait until the call's worst case (None if unpriced) is set aside, and return the reservation's id.

        A call that gives the most `tokens` that it may use also waits its turn under the rate limits.
        """

    def settle(
        self,
        reservation: str,
        cost: Nanos,
        usage: Usage | None = None,
        *,
        estimated: bool = False,
        saved: tuple[Tier, Nanos] | None = None,
    ) -> None: ...

    def settle_failed(self, reservation: str, failed: ModelRequest, pause: float | None) -> None:
        """Settle a call that gave no reply. A `pause` is what the provider asked for with a 429."""

    def wait(self, seconds: float) -> None: ...

    def is_probing(self, route: Route) -> bool:
        """Tell whether the payer's job is waiting out an outage of this model, which has not answered since."""

    def heard_from(self, route: Route) -> None: ...


@dataclass(frozen=True)
class Patience:
    """These are in seconds."""

    call: float
    first_backoff: float
    outage: float


@dataclass(frozen=True)
class MeteredModel:
    route: Route
    provider: Provider
    meter: Meter
    health: Health
    patience: Patience
    clock: Stopwatch
    on_request: Callable[[ModelRequest], None]  # hears of every request, answered or not
    memo: dict[type, Any] = field(default_factory=dict)
    queued: Callable[[], AbstractContextManager[object]] = nullcontext  # A call at the flex tier is made inside this.

    def complete(self, prompt: Prompt, on_delta: OnDelta | None = None) -> AssistantMessage:
        """With `on_delta` the reply is streamed, and whatever `on_delta` raises stops it."""
        if prompt.written and self._can_pass_on(prompt.written):  # The agent keeps its own history.
            return self._complete(prompt, on_delta)
        messages = prompt.messages if prompt.written else without_blank_instructions(prompt.messages)
        history = History.of(messages, prompt.tools, self.route.recorded_name, self.memo.pop(History, None))
        prompt = prompt.model_copy(update={"messages": [*history.messages], "memo": self.memo, "written": None})
        reply = history.stamped(self._complete(prompt, on_delta))
        self.memo[History] = history
        return reply

    def _with_settings(self, prompt: Prompt) -> Prompt:
        if (most := self.provider.most_output_tokens(self.route.model)) and most < prompt.max_output_tokens:
            prompt = prompt.model_copy(update={"max_output_tokens": most})
        if self.route.temperature is not None and prompt.purpose == "agent":
            prompt = prompt.model_copy(update={"temperature": self.route.temperature})
        return prompt

    def _complete(self, prompt: Prompt, on_delta: OnDelta | None) -> AssistantMessage:
        prompt = self._with_settings(prompt)
        request = self._encode(prompt, on_delta)
        size = most_prompt_tokens(self.route.model, prompt, request)
        cap = self.health.window.cap_for(prompt.max_output_tokens, size)
        tries, has_halved = count(1), False
        while True:
            try:
                reply = self._try_once(prompt, request, cap, on_delta)
                break
            except flex.TurnedAway:
                if on_delta:
                    on_delta(Delta(kind="restart"))
                route, prompt = flex.at_default_tier(self.route, prompt)
                return replace(self, route=route, queued=nullcontext)._complete(prompt, on_delta)
            except DoesNotFit as refused:
                cap, has_halved = self._smaller_cap(refused, prompt, cap, size), refused.gives_no_limit
            except ProviderFault as fault:
                if fault.kind == "rejected" and (mended := self._mended(request, prompt, on_delta, fault)):
                    request = mended
                else:
                    self._back_off(fault, tries, next(tries))
            if on_delta:
                on_delta(Delta(kind="restart"))
        if has_halved:
            self.health.window = self.health.window.with_news(ContextWindow(largest_cap=cap))
        return reply

    def _can_pass_on(self, written: WrittenRequest) -> bool:
        """An agent's request goes on as it was written if it can. Otherwise all of it must survive translation."""
        try:
            written.require_bounded()
            if self.provider.speaks(self.route, written.api):
                return True
            if not self.provider.is_placeholder:
                written.require_translatable(self.route.name)
        except ProviderFault as fault:
            raise escalated(fault) from None
        return False

    def _encode(self, prompt: Prompt, on_delta: OnDelta | None) -> Body:
        route, written = self.route, prompt.written
        if prompt.effort and not (route.effort or written):
            route = route.model_copy(update={"effort": prompt.effort})
        try:
            return self.provider.encode(route, prompt, stream=written.is_streamed if written else on_delta is not None)
        except ProviderFault as fault:
            raise escalated(fault) from None

    def _mended(self, request: Body, prompt: Prompt, on_delta: OnDelta | None, fault: ProviderFault) -> Body | None:
        """Give the request as the provider writes it once it has learned from the refusal, if that changes it."""
        self.provider.learn(self.route, fault)
        again = self._encode(prompt, on_delta)
        return again if bytes(again) != bytes(request) else None

    def _smaller_cap(self, refused: DoesNotFit, prompt: Prompt, cap: int, request_bytes: int) -> int:
        self.health.window = self.health.window.with_news(refused.window)
        if smaller := refused.smaller_cap(cap, request_bytes):
            return smaller
        has_grown = any(message.role == "assistant" for message in prompt.messages)
        raise escalated(refused.final(prompt.max_output_tokens, request_bytes, has_grown=has_grown)) from None

    def _back_off(self, fault: ProviderFault, call: object, tries: int) -> None:
        if not fault.is_passing:
            raise escalated(fault) from None
        self.health.failed(call, fault)
        is_last = tries >= (TRIES_WHEN_BUSY if fault.kind == "busy" else TRIES)
        if self.meter.is_probing(self.route) or (is_last if fault.kind == "busy" else self.health.is_down):
            raise self._outage(fault) from None
        if is_last:
            raise escalated(fault) from None
        backoff = min(self.patience.first_backoff * 2 ** (tries - 1), LONGEST_HELD_WAIT) * random.uniform(0.5, 1)
        seconds = max(fault.retry_after or 0, backoff)
        if seconds > LONGEST_HELD_WAIT:
            raise Defer(str(fault), seconds) from None
        self.meter.wait(seconds)
        if self.health.is_down and fault.kind != "busy":  # as others have found meanwhile
            raise self._outage(fault) from None

    def _outage(self, fault: ProviderFault) -> Outage:
        seconds = max(fault.retry_after or 0, self.patience.first_backoff)
        return Outage(
            str(fault), self.route.name, seconds, self.patience.outage, was_probe=self.meter.is_probing(self.route)
        )

    def _try_once(self, prompt: Prompt, request: Body, cap: int, on_delta: OnDelta | None) -> AssistantMessage:
        lowered_cap = cap if cap < prompt.max_output_tokens else None
        if lowered_cap:
            prompt = prompt.model_copy(update={"max_output_tokens": cap})
            request = self._encode(prompt, on_delta)
        size = most_prompt_tokens(self.route.model, prompt, request)
        most_output = cap * (prompt.written.choices if prompt.written else 1)
        most = most_premiums(self.provider, self.route, prompt, size)
        worst_case = self.route.worst_case(size, most_output, most)
        charging = Charging(self.provider, self.route, worst_case, most)
        self.route.require_key()
        timeout = flex.seconds_for_a_call(self.route.tier, self.patience.call)
        prepared = self.provider.prepare(ProviderRequest(self.route, prompt, request, timeout, self.meter.wait))
        with prepared as send, self._watching_settings(prompt), self.queued():
            tokens = size // BYTES_PER_TOKEN + most_output
            reservation = self.meter.reserve(self.route, prompt.purpose, worst_case, tokens)
            started = self.clock()
            try:
                completion = _streamed(send, on_delta) if on_delta else send(None)
            except (ProviderFault, Interruption, KeyboardInterrupt) as end:
                fault = end if isinstance(end, ProviderFault) else STOPPED
                failed = charging.of_fault(fault, None, started=started, ended=self.clock())
                self.on_request(failed)
                pause = fault.retry_after or self.patience.first_backoff
                self.meter.settle_failed(reservation, failed, pause if fault.kind == "busy" else None)
                raise
            ended = self.clock()

        tier = flex.billed_tier(self.route, completion.body)
        measured = charging.of_reply(completion, tier, started=started, ended=ended, lowered_cap=lowered_cap)
        self.meter.settle(
            reservation, measured.cost, measured.usage, estimated=measured.estimated, saved=measured.saving
        )
        self.on_request(measured)
        if measured.error:
            raise ProviderFault("transient", measured.error)
        self.health.answered()
        self.meter.heard_from(self.route)
        return completion.message.model_copy(
            update={"request": measured, "body": completion.body if prompt.written else None}
        )

    @contextmanager
    def _watching_settings(self, prompt: Prompt) -> Iterator[None]:
        settings = settings_to_try(self.route, prompt)
        with self.health.first_calls.in_turn(settings) if settings else nullcontext():
            try:
                yield
            except ProviderFault as fault:
                raise refused_setting(self.route, prompt, fault) or fault from None


def _streamed(send: Send, on_delta: OnDelta) -> Completion:
    """A provider or a server that cannot stream has its reply told whole."""
    was_told = False

    def tell(delta: Delta) -> None:
        nonlocal was_told
        was_told = True
        on_delta(delta)

    completion = send(tell)
    for delta in () if was_told else deltas_of(completion.message):
        on_delta(delta)
    return completion


def escalated(fault: ProviderFault) -> BaseException:
    """No further try would mend this fault. If no other call would fare better either, the job pauses."""
    return PauseJob(str(fault), fault.code) if fault.kind in ("blocked", "unreachable") else fault
