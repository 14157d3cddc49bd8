"""An outside agent is given its task, and its model calls are answered until it ends."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from machine_core.agents.builtin import stop_reason_of
from machine_core.agents.context import RunContext
from machine_core.agents.driver import Driver
from machine_core.agents.gateway.chat import ServedChat
from machine_core.agents.gateway.messages import ServedMessages
from machine_core.agents.gateway.responses import ServedResponses
from machine_core.agents.gateway.server import GatewayRequest
from machine_core.agents.gateway.transcript import Transcript
from machine_core.agents.gateway.wire import ServedFormat, Unsupported
from machine_core.definition.agent import AgentTask
from machine_core.models.metered import BYTES_PER_TOKEN
from machine_core.models.prompt import Prompt
from machine_core.models.providers.chat.wire import encode_json
from machine_core.models.registry import without_keys
from machine_core.records.errors import MachineError, describe
from machine_core.records.faults import PauseJob, ProviderFault, StopReason
from machine_core.records.messages import AssistantMessage, Image, Message, Text, images_in
from machine_core.records.text import excerpt, well_formed

_SECONDS_TO_GIVE_UP = 1.0  # for an agent that was told of its step limit. Its process can then serve another run.
_CODES = {"context_full": "context_length_exceeded", "filtered": "content_filter"}


def task_of(context: RunContext) -> AgentTask:
    """Of earlier turns it gets what was said to the user, and not the steps on the way there."""
    context.begin()
    run = context.run
    talk = [*run.history, run.trajectory[1]]
    said = [
        message
        for message, following in pairwise(talk)
        if message.role in ("system", "user") or (message.role == "assistant" and following.role == "user")
    ]
    messages = [_in_chat_form(message) for message in [*said, talk[-1]]]
    return AgentTask(input=run.input, instructions=context.machine.instructions, messages=messages, files=run.files)


def text_of(task: AgentTask) -> str:
    """An agent that takes one text gets the whole conversation, or it would be graded on what it never saw."""
    if any(isinstance(message["content"], list) for message in task.messages):
        raise MachineError("The input holds an image, but the agent takes only text. Give it the task's messages.")
    if len(task.messages) == 1:
        return task.input
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in task.messages)


def _in_chat_form(message: Message) -> dict[str, Any]:
    parts = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in message.content
        if isinstance(part, Text | Image)
    ]
    return {"role": message.role, "content": parts if images_in(message.content) else message.text}


@dataclass(frozen=True)
class AgentEnding:
    output: str = ""
    fault: str | None = None


def serve(context: RunContext, driver: Driver, ending: Callable[[], AgentEnding]) -> StopReason:
    """An agent always starts from the top. The requests that it repeats get a paused run's replies, at no cost.

    A spent budget or a provider's outage is raised here, so the agent never hears of it and cannot swallow it.
    """
    calls = _Calls(context)
    while not driver.is_done and (seconds_left := calls.seconds_left) > 0:
        started = time.monotonic()
        ask = driver.next_request(seconds_left, context.check_in)
        calls.own_seconds += time.monotonic() - started
        if ask and not ask.was_abandoned:
            calls.answer(ask)
    return calls.end(ending() if driver.is_done else None, driver.gateway.token)


class _Calls:
    def __init__(self, context: RunContext) -> None:
        self.own_seconds = 0.0  # the agent's, between calls
        self._context = context
        self._machine = context.machine
        self._transcript = Transcript(context)
        self._formats: dict[str, ServedFormat] = {
            "/chat/completions": ServedChat(),
            "/responses": ServedResponses(),
            "/messages": ServedMessages(),
        }
        self._steps = 0
        self._limit_told_at: float | None = None
        self._refused: StopReason | None = None  # why the last call got no reply

    @property
    def seconds_left(self) -> float:
        if self._limit_told_at is not None:
            return self._limit_told_at + _SECONDS_TO_GIVE_UP - time.monotonic()
        return self._context.deadline - self._context.run.model_seconds - self.own_seconds

    def answer(self, ask: GatewayRequest) -> None:
        path = ask.path.removeprefix("/v1")
        if path in ("/messages/count_tokens", "/responses/input_tokens"):
            ask.answer({"input_tokens": len(encode_json(ask.body)) // BYTES_PER_TOKEN})
        elif path in self._formats:
            self._answer_in(self._formats[path], ask)
        elif ask.path.startswith("/v1/"):
            raise _unsupported(excerpt(ask.path))
        else:  # such as a program's telemetry
            ask.refuse("The gateway serves only model calls.")

    def _answer_in(self, format: ServedFormat, ask: GatewayRequest) -> None:
        try:
            asked = format.read(ask.body)
        except Unsupported as what:
            raise _unsupported(excerpt(str(what))) from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            ask.refuse(f"The request is not valid: {describe(error)}")
            return
        digest = hashlib.sha256(asked.model_dump_json().encode()).hexdigest()
        prompt = self._within_settings(asked)
        if self._steps >= self._machine.max_steps:
            self._limit_told_at = self._limit_told_at or time.monotonic()
            ask.refuse(f"The run has made its {self._machine.max_steps} model calls (max_steps).")
            return
        self._steps += 1
        if (place := self._transcript.stored(digest)) is None:
            if not (reply := self._call_model(prompt, ask)):
                return
            place = self._transcript.add(prompt, digest, reply)
        self._refused = None
        if ask.was_abandoned:  # its client timed out, perhaps while we waited for a turn, and will ask again
            self._steps -= 1
            self._transcript.keep_for_later(place)
            return
        whole = format.write(ask.body, self._transcript.tell(place))
        if ask.body.get("stream"):
            ask.answer_in_events(format.events(ask.body, whole))
        else:
            ask.answer(whole)

    def _within_settings(self, asked: Prompt) -> Prompt:
        """Whatever the machine sets replaces what the agent asked for."""
        machine = self._machine
        own = {"temperature": machine.temperature, **machine.sampling}
        settings = {**dict(asked), **{name: value for name, value in own.items() if value not in (None, (), [], {})}}
        settings |= {
            "messages": self._transcript.hear(asked.messages),
            "max_output_tokens": min(asked.max_output_tokens, machine.max_output_tokens),
            "extra_body": {**asked.extra_body, **machine.extra_body},
            "has_history": True,
        }
        return Prompt(**settings)

    def _call_model(self, prompt: Prompt, ask: GatewayRequest) -> AssistantMessage | None:
        """A fault of the agent's own is passed on as a provider would, since it may know how to recover."""
        try:
            return self._context.model.complete(prompt)
        except ProviderFault as fault:
            self._refused = "context_full" if fault.is_overflow and self._context.run.replies else fault.stop_reason
            if not self._refused:
                raise
            too_long = "The prompt is too long for the context window. " if self._refused == "context_full" else ""
            ask.refuse(f"{too_long}{fault}", _CODES.get(self._refused))
            return None

    def end(self, ending: AgentEnding | None, token: str) -> StopReason:
        def stored(text: str) -> str:
            return well_formed(without_keys(text).replace(token, "[token]"))

        is_stopped = self._limit_told_at is not None
        self._transcript.close(has_answered=bool(ending and ending.fault is None and not is_stopped))
        if is_stopped or ending is None:
            return "step_limit" if is_stopped else "deadline"
        if ending.fault is not None:
            self._context.record(AssistantMessage(loop_fault=stored(ending.fault)))
            return self._refused or "loop_failed"
        answer, last = AssistantMessage(text=stored(ending.output)), self._context.run.trajectory[-1]
        if not isinstance(last, AssistantMessage) or last.text != answer.text:
            self._context.record(answer)
        if isinstance(last, AssistantMessage) and last.text.strip() == answer.text.strip():
            answer = last  # which knows whether it was cut off
        return stop_reason_of(answer, self._machine.output_schema)


def _unsupported(what: str) -> PauseJob:
    return PauseJob(f"The agent asked for {what}, which the gateway does not serve. Switch that off in the agent.")
