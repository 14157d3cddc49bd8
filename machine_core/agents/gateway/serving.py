"""An outside agent's requests are answered until it ends.

Its calls are made side by side, but only the run's own thread records a reply, answers the agent, or raises a fault.
So a spent budget or an outage unwinds the run as in our own loop, and the agent cannot swallow it.
"""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from machine_core.agents.builtin import stop_reason_of
from machine_core.agents.context import RunContext
from machine_core.agents.driver import Driver
from machine_core.agents.gateway.call import AgentCall
from machine_core.agents.gateway.requests import Reader
from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.gateway.stored_replies import StoredReplies
from machine_core.agents.gateway.transcript import Transcript
from machine_core.agents.gateway.wire import ToldReply
from machine_core.records.base import new_id
from machine_core.records.faults import Defer, Interruption, ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, SideCall, ToolResult
from machine_core.records.text import well_formed

_SECONDS_TO_GIVE_UP = 1.0  # for an agent that was told of its step limit. Its process can then serve another run.
_MOST_LOST_ATTEMPTS = 5
_CODES = {"context_full": "context_length_exceeded", "filtered": "content_filter"}
_HUNG_UP = "The agent hung up before the reply came."


@dataclass(frozen=True)
class AgentEnding:
    output: str = ""
    fault: str | None = None
    raised: ToolResult | None = None  # The fault is what this tool of the agent's raised.
    limit: StopReason | None = None  # An agent that scores itself says whether a limit stopped its work.


def serve(context: RunContext, driver: Driver, ending: Callable[[], AgentEnding]) -> StopReason:
    context.start_over()
    serving = _Serving(context, driver, context.deadline, at_import=False)
    return serving.end(ending() if serving.run() else None)


def serve_import(context: RunContext, driver: Driver, seconds: float) -> None:
    """An agent may build its index as it is imported. The run that needed the process pays for that."""
    _Serving(context, driver, seconds, at_import=True).run()


class _Serving:
    def __init__(self, context: RunContext, driver: Driver, seconds: float, *, at_import: bool) -> None:
        assert context.models
        self._context = context
        self._driver = driver
        self._models = context.models
        self._at_import = at_import
        self._reader = Reader(context, context.models, at_import=at_import)
        self._transcript = Transcript(context)
        self._stored = StoredReplies(context.run)
        self._in_flight: list[AgentCall] = []
        self._seconds = seconds  # This goes down while the agent works and no call is in flight.
        self._accepted: set[str] = set()  # the digests of settings that went on as written, and were answered
        self._steps = 0
        self._limit_told_at: float | None = None
        self._wound_up = False  # An agent that scores itself has been told to stop its work.
        self._refused: StopReason | None = None  # why the last call got no reply

    def run(self) -> bool:
        """Return whether the agent ended by itself. However this ends, every reply that was paid for is recorded."""
        try:
            while not self._driver.is_done and (self._seconds_left > 0 or self._wind_up("deadline")):
                self._take_turn(self._seconds_left)
            is_done = self._driver.is_done
            for call in self._in_flight:
                call.waiting.abandon()
            while self._in_flight:
                self._finish(self._next_to_end())
        except (Exception, Interruption):
            while self._in_flight:
                call = self._next_to_end()
                with suppress(Exception, Interruption):
                    self._record(call, call.reply.result())
            raise
        return is_done

    @property
    def _seconds_left(self) -> float:
        if self._limit_told_at is not None:
            return self._limit_told_at + _SECONDS_TO_GIVE_UP - time.monotonic()
        return self._seconds - (0 if self._at_import else self._context.run.model_seconds)

    def _wind_up(self, limit: StopReason) -> bool:
        """Return whether the agent has just been told to score what it has done so far."""
        if self._wound_up or not (seconds := self._driver.wind_up(limit)):
            return False
        self._wound_up, self._seconds = True, self._context.run.model_seconds + seconds
        return True

    def _take_turn(self, seconds: float) -> None:
        started = time.monotonic()
        ask = self._driver.next_request(seconds, self._context.check_in, self._has_ended_call)
        self._seconds -= 0 if self._in_flight else time.monotonic() - started
        while self._has_ended_call():
            self._finish(self._next_to_end())
        if ask and not self._joins_its_first_try(ask):
            self._begin(ask)

    def _has_ended_call(self) -> bool:
        return any(call.reply.done() for call in self._in_flight)

    def _next_to_end(self) -> AgentCall:
        done, _ = wait([call.reply for call in self._in_flight], return_when=FIRST_COMPLETED)
        self._in_flight.remove(call := next(call for call in self._in_flight if call.reply in done))
        return call

    def _joins_its_first_try(self, ask: GatewayRequest) -> bool:
        """A client that times out asks again, and that must not be paid for twice."""
        for call in self._in_flight:
            if call.ask.body == ask.body and call.waiting.was_abandoned and not call.ask.has_begun:
                call.asked_again = ask
                return True
        return False

    def _begin(self, ask: GatewayRequest) -> None:
        if not (found := self._reader.call_for(ask, self._transcript)):
            return None
        call, route = found
        if not call.is_step:
            if (side_call := self._stored.side_call(call.digest)) and side_call.body:
                return self._answer(call, side_call.body)
        elif self._steps >= (most := self._context.machine.max_steps):
            if self._wound_up or self._wind_up("step_limit"):
                return None
            self._limit_told_at = self._limit_told_at or time.monotonic()
            return ask.refuse(f"The run has made its {most} model calls (max_steps).")
        else:
            self._steps += 1
            if reply := self._stored.step(call.prompt.messages, call.digest):
                return self._answer(call, self._record(call, reply))
        self._context.catch_up()
        call.reply = self._driver.gateway.in_background(partial(call.make, self._models.open(route)))
        self._in_flight.append(call)
        return None

    def _finish(self, call: AgentCall) -> None:
        try:
            reply = call.reply.result()
        except ProviderFault as fault:
            return self._pass_on(fault, call)
        assert reply.request
        is_missed = call.waiting.was_abandoned and call.was_held_up(reply.request)
        if call.waiting.was_abandoned and not (is_missed or call.ask.has_begun):
            return self._context.run.note_request(reply.request.model_copy(update={"error": _HUNG_UP}))
        whole = self._record(call, reply)
        self._context.catch_up()
        if call.is_broken:
            raise self._start_again("The provider broke off a reply that the agent had begun to read.")
        if is_missed:
            raise self._start_again("The agent's client gave up while its call waited for a turn or a retry.")
        return self._answer(call, whole)

    def _start_again(self, cause: str) -> BaseException:
        """The reply is stored by now, so the next attempt gets it at once."""
        if len(self._context.run.earlier_attempts) >= _MOST_LOST_ATTEMPTS:
            return ProviderFault("transient", f"{cause} It takes another path each time that it starts again.")
        return Defer(cause, 0)

    def _record(self, call: AgentCall, reply: AssistantMessage) -> dict[str, Any]:
        """Return the reply in the agent's format."""
        assert reply.request
        told = self._transcript.add(call, reply) if call.is_step else ToldReply(new_id(), reply)
        whole = reply.body or (call.format.write(call.ask.body, told) if call.format else {})
        if reply.body:
            self._accepted.add(call.digest)
        if not call.is_step:
            kind = {"at_import": self._at_import, "is_judging": call.part == "scorer"}
            side_call = SideCall(digest=call.digest, request=reply.request, body=whole, **kind)
            self._context.run.side_calls.append(side_call)
        return whole

    def _answer(self, call: AgentCall, whole: dict[str, Any]) -> None:
        if call.is_step and (self._wound_up or (self._seconds_left <= 0 and self._wind_up("deadline"))):
            return  # The reply came too late to be scored.
        ask, self._refused = call.waiting, None
        if call.format:
            call.format.remember(ask.body, whole)
        if call.format and ask.body.get("stream"):
            ask.answer_in_events(call.rest_of_stream or call.format.events(ask.body, whole))
        else:
            ask.answer(whole)

    def _pass_on(self, fault: ProviderFault, call: AgentCall) -> None:
        """A fault of the agent's own is passed on as a provider would, since it may know how to recover.

        Once the provider has taken the same settings as written, what it rejects is the history that the agent built.
        """
        if call.part == "scorer":  # A scorer would take the refusal for a verdict.
            raise fault
        self._refused = "context_full" if fault.is_overflow and self._context.run.replies else fault.stop_reason
        # An Inspect task's history is not the model's doing, but a probe asks in order to learn if it is refused.
        is_its_own = call.part == "probe" if call.part else call.digest in self._accepted
        if not (self._refused or (is_its_own and fault.kind == "rejected" and fault.status)):
            raise fault
        too_long = "The prompt is too long for the context window. " if self._refused == "context_full" else ""
        call.waiting.refuse(f"{too_long}{fault}", _CODES.get(self._refused or ""))

    def end(self, ending: AgentEnding | None) -> StopReason:
        def stored(text: str) -> str:
            return well_formed(self._driver.gateway.masked(text))

        limit = "step_limit" if self._limit_told_at is not None else ending and ending.limit
        has_answered = bool(ending and ending.fault is None and not limit)
        self._transcript.close(has_answered=has_answered, raised=ending.raised if ending else None)
        if limit or ending is None:
            return limit or "deadline"
        if ending.fault is not None:
            self._context.record(AssistantMessage(loop_fault=stored(ending.fault)))
            return self._refused or "loop_failed"
        answer, last = AssistantMessage(text=stored(ending.output)), self._context.run.trajectory[-1]
        if not isinstance(last, AssistantMessage) or last.text != answer.text:
            self._context.record(answer)
        if isinstance(last, AssistantMessage) and last.text.strip() == answer.text.strip():
            answer = last  # which knows whether it was cut off
        return stop_reason_of(answer, self._context.machine.output_schema)
