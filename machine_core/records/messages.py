"""These are the messages of a run. Their times are seconds from the start of the attempt."""

import json
from base64 import b64encode
from collections.abc import Iterable
from operator import not_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from machine_core.records.base import Record
from machine_core.records.money import Amount
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage

_FORMAT = "tokens"


class Text(Record):
    type: Literal["text"] = "text"
    text: str


class Image(Record):
    type: Literal["image"] = "image"
    url: str = Field(description="An https: or data: URL.")

    @classmethod
    def of(cls, content: bytes, media_type: str = "image/png") -> "Image":
        return cls(url=f"data:{media_type};base64,{b64encode(content).decode()}")

    @property
    def base64(self) -> str | None:
        """This is None unless the URL holds the image itself."""
        return self.url.partition(";base64,")[2] or None if self.url.startswith("data:") else None

    @property
    def media_type(self) -> str:
        """Read it from a data URL."""
        return self.url[:100].removeprefix("data:").partition(";")[0]


class Reasoning(Record):
    type: Literal["reasoning"] = "reasoning"
    text: str


class Opaque(Record):
    """A provider wants to see this again, as it does signed or encrypted reasoning. Only its own format reads it."""

    type: Literal["opaque"] = "opaque"
    format: str
    data: dict[str, Any]


Part = Annotated[Text | Image | Reasoning | Opaque, Field(discriminator="type")]


def images_in(parts: Iterable[Part]) -> list[Image]:
    return [part for part in parts if isinstance(part, Image)]


def opaque_in(parts: Iterable[Part], format: str) -> dict[str, Any]:
    return next((part.data for part in parts if isinstance(part, Opaque) and part.format == format), {})


Content = Annotated[list[Part], Field(description="Every part in order, where the plain fields do not tell all.")]


class ModelRequest(Record):
    """This is one request as it was measured and charged. The times cover the request alone, never a wait before it."""

    model: str | None = Field(None, description="Earlier releases did not record it.")
    started: float
    ended: float
    usage: Usage | None = None
    cost: Amount = 0
    estimated: bool = False
    unpriced: bool = Field(False, description="Its cost is unknown, since its model has no price.")
    error: str | None = None
    lowered_cap: int | None = Field(None, description="The output cap sent, where the one asked for did not fit.")
    call: str | None = Field(None, exclude_if=not_, description="Its id in the ledger, if a batch made it.")
    asked_tier: Tier | None = Field(None, exclude_if=not_, description="The cheaper tier that it asked for.")
    tier: Tier | None = Field(None, exclude_if=not_, description="The cheaper tier that it was charged at.")
    saved: Amount = Field(0, exclude_if=not_, description="By how much that was less than the listed price.")
    is_reused: bool = Field(False, exclude_if=not_, description="An earlier job paid for it.")

    @property
    def was_queued(self) -> bool:
        """The times of a request at a cheaper tier tell of the provider's queue, and not of the model."""
        return self.asked_tier is not None

    @property
    def saving(self) -> tuple[Tier, Amount] | None:
        return (self.tier, self.saved) if self.tier and self.saved else None


def note_once(requests: list[ModelRequest], request: ModelRequest) -> None:
    """Several attempts may read one reply of a batch, which was paid for once."""
    if not (request.call and any(one.call == request.call for one in requests)):
        requests.append(request)


class ToolCall(Record):
    id: str
    name: str
    arguments: str = Field(description="As the model wrote them, which may not be valid JSON.")
    send_back: dict[str, Any] = Field(
        default_factory=dict, exclude_if=not_, description="What else a Chat server put on the call."
    )

    @property
    def parsed_arguments(self) -> dict[str, Any] | None:
        """This is None unless they are a JSON object."""
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


class _WithContent(Record):
    """Give either `text` or `content`, and read `text` or `parts`. Most messages are text, and are stored as that."""

    if TYPE_CHECKING:  # each message declares them itself, since stored digests depend on the order of its fields
        text: str = ""
        content: list[Part] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fill_in_from_content(self) -> Self:
        if self.content:
            vars(self).update(self._plain_fields())
        return self

    def _plain_fields(self) -> dict[str, str]:
        return {"text": "".join(part.text for part in self.content if isinstance(part, Text))}

    @property
    def parts(self) -> list[Part]:
        return self.content or ([Text(text=self.text)] if self.text else [])


class SystemMessage(_WithContent):
    role: Literal["system"] = "system"
    text: str = ""
    content: Content = Field(default_factory=list)


class UserMessage(_WithContent):
    role: Literal["user"] = "user"
    text: str = ""
    content: Content = Field(default_factory=list)


class LoopPrompt(Record):
    """This is what a machine's own loop sent, told by how it differs from the prompt and the reply before."""

    digest: str
    kept: int = Field(description="How many of those messages it starts with.")
    added: list[tuple[str, str]] = Field(description="The role and the text of each further message.")


class SentPrompt(Record):
    """This is what an outside agent sent, told by how it differs from an earlier prompt with its reply."""

    digest: str = Field(description="Of the name that it asked for, and of its settings.")
    is_mapped: bool = Field(False, exclude_if=not_, description="It went to another model than the machine's own.")
    follows: int = Field(0, ge=0, description="How far back in the trajectory that reply stands, if there is one.")
    kept: int = Field(0, ge=0, description="How many of those messages it starts with.")
    added: "list[int | Message]" = Field(description="Each further message, or how far back in the trajectory it is.")
    tools: list[dict[str, Any]] | None = Field(None, description="Those it offered, unless they are as before.")


class AssistantMessage(_WithContent):
    role: Literal["assistant"] = "assistant"
    text: str = ""
    content: Content = Field(default_factory=list)
    reasoning: str = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    finish_reason: str | None = None
    request: ModelRequest | None = None
    send_back: dict[str, Any] = Field(default_factory=dict, description="The data of its opaque part in chat format.")
    signed_over: str | None = Field(
        None, exclude_if=not_, description="The digest of the prompt to which its signed reasoning is bound."
    )
    dropped_before: int = Field(0, exclude_if=not_, description="Its prompt lacked the tool results before this place.")
    loop_prompt: LoopPrompt | None = None
    sent: SentPrompt | None = Field(None, exclude_if=lambda sent: sent is None)
    body: dict[str, Any] | None = Field(
        None, exclude_if=not_, description="As its provider sent it to an outside agent. It is kept until the run ends."
    )
    loop_fault: str | None = Field(None, description="Why the machine's own loop or agent ended without an answer.")

    def with_text(self, text: str) -> Self:
        others = [part for part in self.content if not isinstance(part, Text)]
        return self.model_copy(update={"text": text, "content": others and [*others, Text(text=text)]})

    def _plain_fields(self) -> dict[str, str]:
        thoughts = (part.text for part in self.content if isinstance(part, Reasoning))
        return {**super()._plain_fields(), "reasoning": "\n\n".join(thoughts)}

    @property
    def parts(self) -> list[Part]:
        if self.content:
            return self.content
        thought = [Reasoning(text=self.reasoning)] if self.reasoning else []
        return [*thought, *super().parts, *([Opaque(format="chat", data=self.send_back)] if self.send_back else [])]


class SandboxCall(Record):
    """A tool ran this command, or wrote this file. A task's sandbox is rebuilt by doing the same again."""

    command: list[str] = Field(default_factory=list, exclude_if=not_)
    timeout: float = Field(0, exclude_if=not_)
    failed: bool = Field(False, exclude_if=not_)
    path: str = Field("", exclude_if=not_)
    text: str = Field("", exclude_if=not_)


class ToolResult(_WithContent):
    role: Literal["tool"] = "tool"
    call_id: str
    name: str
    text: str = ""
    content: Content = Field(default_factory=list)
    is_error: bool = False
    is_unmarked: bool = Field(False, exclude_if=not_, description="Its agent's format cannot say whether it failed.")
    started: float = 0
    ended: float = 0
    exception: str | None = Field(None, description="What the tool raised, unless that was a `MachineError`.")
    traceback: str | None = None
    sandbox_calls: list[SandboxCall] = Field(default_factory=list, exclude_if=not_)
    answers: tuple[int, int] | None = Field(
        None,
        exclude_if=lambda call: call is None,
        description="How far back in the trajectory its reply stands, and which of that one's calls it answers.",
    )


Message = Annotated[SystemMessage | UserMessage | AssistantMessage | ToolResult, Field(discriminator="role")]


def without_blank_instructions(messages: list[Message]) -> list[Message]:
    """A trajectory always opens with its instructions, but a machine that has none sends no system message."""
    is_blank = messages[1:] and messages[0].role == "system" and not (messages[0].text.strip() or messages[0].content)
    return messages[1:] if is_blank else messages


class SideCall(Record):
    """An outside agent's call is no step if it is for embeddings, comes at its import, or is a scorer's."""

    digest: str
    at_import: bool = False
    is_judging: bool = Field(False, exclude_if=not_)
    request: ModelRequest
    body: dict[str, Any] | None = Field(None, exclude_if=not_, description="The reply, until the run ends.")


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
