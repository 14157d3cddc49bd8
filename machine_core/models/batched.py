"""A call at the batch tier joins a line and ends its task's attempt. The next attempt asks again, and is answered."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from machine_core.models.batch_service import BatchReply, BatchService
from machine_core.models.bodies import most_prompt_tokens
from machine_core.models.charging import most_premiums
from machine_core.models.health import DoesNotFit
from machine_core.models.metered import TRIES, MeteredModel, escalated
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Provider
from machine_core.models.route import Route
from machine_core.models.settings import refused_setting
from machine_core.records.faults import AwaitBatch, PauseJob, ProviderFault
from machine_core.records.messages import AssistantMessage, ModelRequest
from machine_core.records.money import Nanos

CANNOT_WAIT = "keeps running until its model answers, so it cannot wait for a batch. Use --tier flex, or no tier."
_HAS_CHANGED = (
    "The run asked its model something else when it was taken up again, so no batch can ever answer it. "
    "Keep the time and unseeded chance out of its prompts, or use --tier flex."
)


@dataclass(frozen=True)
class QueuedTry:
    number: int | None  # It stays the same through all the tries at one prompt. The first has none yet.
    asker: str
    digest: str
    model: str
    purpose: str
    body: bytes
    body_hash: str
    cap: int
    tries: int
    worst_case: Nanos | None


@dataclass(frozen=True)
class EndedTry:
    number: int
    asker: str
    digest: str
    body_hash: str
    cap: int
    tries: int
    reply: BatchReply | None  # Without one, the request's error says why.
    request: ModelRequest  # as it was charged


@dataclass
class BatchLine:
    """One attempt reads what batches have answered its task. What it adds is stored with its run, as it ends."""

    ended: Sequence[EndedTry]
    queued: list[QueuedTry] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    _taken: set[int] = field(default_factory=set)

    def take(self, asker: str, digest: str, recorded: Collection[str | None]) -> EndedTry | None:
        """Each reply is given out once. So a prompt that is asked twice gets two replies, as it would from a server."""
        own = [one for one in self.ended if one.asker == asker]
        unread = [one for one in own if one.number not in self._taken and one.request.call not in recorded]
        if found := next((one for one in unread if one.digest == digest), None):
            self._taken.add(found.number)
        elif unread and unread[-1] is own[-1]:
            raise ProviderFault("rejected", _HAS_CHANGED)
        return found


@dataclass(frozen=True, kw_only=True)
class BatchedModel(MeteredModel):
    line: BatchLine
    asker: str  # This is one side of a run, or one criterion. No other is given its replies.
    recorded: Collection[str | None]  # The run holds the replies to these calls already.

    def _complete(self, prompt: Prompt, on_delta: OnDelta | None) -> AssistantMessage:
        if prompt.written:
            raise PauseJob(f"An outside agent {CANNOT_WAIT}", "refused_setting")
        prompt = self._with_settings(prompt)
        digest = _hash(prompt.model_dump_json().encode())
        if not (ended := self.line.take(self.asker, digest, self.recorded)):
            raise self._queued(prompt, digest, self.health.window.cap_for(prompt.max_output_tokens, self._size(prompt)))
        lowered_cap = ended.cap if ended.cap < prompt.max_output_tokens else None
        times = dict.fromkeys(("started", "ended"), self.clock())
        self.on_request(request := ended.request.model_copy(update={**times, "lowered_cap": lowered_cap}))
        try:
            completion = ended.reply and service_of(self.provider, self.route).read(ended.reply)
            if request.error or not completion:
                raise ProviderFault("transient", str(request.error))
        except ProviderFault as fault:
            try:
                raise self._queued(prompt, digest, self._cap_to_retry(prompt, ended, fault), ended) from None
            except PauseJob:  # Once the cause is mended, the prompt must be sent again.
                self.line.dropped.append(ended.number)
                raise
        return completion.message.model_copy(update={"request": request})

    def _cap_to_retry(self, prompt: Prompt, ended: EndedTry, fault: ProviderFault) -> int:
        """Raise if no further try would mend the fault."""
        if isinstance(fault, DoesNotFit):
            return self._smaller_cap(fault, prompt, ended.cap, self._size(prompt))
        fault = refused_setting(self.route, prompt, fault) or fault
        if fault.kind == "rejected":
            self.provider.learn(self.route, fault)
        is_mended = fault.kind == "rejected" and _hash(self._body(prompt, ended.cap)) != ended.body_hash
        if ended.tries >= TRIES or not (fault.is_passing or is_mended):
            raise escalated(fault) from None
        return ended.cap

    def _size(self, prompt: Prompt) -> int:
        return most_prompt_tokens(self.route.model, prompt, self._encode(prompt, None))

    def _body(self, prompt: Prompt, cap: int) -> bytes:
        return bytes(self._encode(prompt.model_copy(update={"max_output_tokens": cap}), None))

    def _queued(self, prompt: Prompt, digest: str, cap: int, last: EndedTry | None = None) -> AwaitBatch:
        route, body = self.route, self._body(prompt, cap)
        if remedy := route.missing_key():
            raise PauseJob(remedy, "key")
        size = most_prompt_tokens(route.model, prompt, body)
        worst_case = route.worst_case(size, cap, most_premiums(self.provider, route, prompt, size))
        number, tries = (last.number, last.tries + 1) if last else (None, 1)
        self.line.queued.append(
            QueuedTry(number, self.asker, digest, route.name, prompt.purpose, body, _hash(body), cap, tries, worst_case)
        )
        return AwaitBatch()


def service_of(provider: Provider, route: Route) -> BatchService:
    if service := provider.batch_service(route):
        return service
    raise ProviderFault("blocked", f"{route.url} has no batch service. Start a new job without --tier batch.")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
