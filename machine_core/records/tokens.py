"""The token ids and logprobs of a sampled reply, which reinforcement learning must train on exactly."""

from typing import Any

from machine_core.records.base import Record
from machine_core.records.messages import AssistantMessage
from machine_core.records.parts import Opaque, opaque_in

_FORMAT = "tokens"


class SampledTokens(Record):
    """It travels from the provider as an opaque part of the reply, and is stored as a blob that the part names."""

    prompt: list[int]
    sampled: list[int]
    logprobs: list[float]

    def put_on(self, reply: AssistantMessage) -> AssistantMessage:
        return with_token_data(reply, dict(self))


def token_data(reply: AssistantMessage) -> dict[str, Any]:
    return opaque_in(reply.content, _FORMAT)


def with_token_data(reply: AssistantMessage, data: dict[str, Any]) -> AssistantMessage:
    others = [part for part in reply.parts if not (isinstance(part, Opaque) and part.format == _FORMAT)]
    return reply.model_copy(update={"content": [*others, Opaque(format=_FORMAT, data=data)]})
